package redisstore

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"strconv"
	"time"
	"unsafe"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimiter/ratelimiter/internal/core/entry"
	"github.com/ratelimiter/ratelimiter/internal/core/shared"
)

var errBadReply = errors.New("redisstore: the reply is not what the script returns")

// Append implements shared.Journal, in one round trip.
func (sv *server) Append(ctx context.Context, appends []shared.Append) {
	if sv.findsMasters(ctx, appends) {
		fail(pointersTo(appends), shared.ErrMisrouted)
		return
	}
	keysPerCall := 1
	if len(appends) > 1 {
		keysPerCall = sv.keysPerCall()
	}
	parts := slices.Collect(slices.Chunk(pointersTo(appends), keysPerCall))
	calls := make([]*scriptCall, len(parts))
	for i, part := range parts {
		calls[i] = sv.appendCall(ctx, part)
	}
	sv.storage.send(ctx, sv.client(ctx), calls...)
	for i, part := range parts {
		if err := readReply(calls[i].reply, part); err != nil {
			fail(part, sv.scriptFailed(err, len(part)))
		}
	}
}

// pointersTo puts those with the offset 0 first, as the script wants them.
func pointersTo(appends []shared.Append) []*shared.Append {
	pointers, short := make([]*shared.Append, len(appends)), 0
	for i := range appends {
		pointers[i] = &appends[i]
		if appends[i].Offset == 0 {
			pointers[i], pointers[short] = pointers[short], pointers[i]
			short++
		}
	}
	return pointers
}

func fail(appends []*shared.Append, err error) {
	for _, a := range appends {
		a.Err = err
	}
}

// A writeGate is the script's argument that says whether it may write. go-redis marshals it once it
// has a connection and has logged in, so a batch that timed out before then is known to have written nothing.
type writeGate struct{ ctx context.Context }

func (g *writeGate) MarshalBinary() ([]byte, error) {
	if shared.BeginWrite(g.ctx) {
		return []byte("write"), nil
	}
	return []byte("read"), nil
}

// String is for a client's hooks, which may print the arguments.
func (*writeGate) String() string { return "write" }

// appendCall passes pointers to strings, which go in an interface without being allocated.
func (sv *server) appendCall(ctx context.Context, appends []*shared.Append) *scriptCall {
	const argsPerKey, textPerKey = 5, 256
	c := newScriptCall(appendScript, len(appends), argsPerKey*len(appends)+2)
	texts, buffer := make([]string, 0, (1+argsPerKey)*len(appends)), make([]byte, 0, textPerKey*len(appends))
	add := func(text string) {
		texts = append(texts, text)
		c.args = append(c.args, &texts[len(texts)-1])
	}
	// addAppended takes what was appended to the buffer. Nothing writes there again, so it needs no copy.
	addAppended := func(b []byte) {
		buffer = b[len(b):]
		add(unsafe.String(unsafe.SliceData(b), len(b)))
	}
	for _, a := range appends {
		addAppended(append(append(buffer, sv.storage.prefix...), a.Key...))
		c.args[len(c.args)-1] = texts[len(texts)-1] // a cluster client, or a hook, looks for a string
	}
	short := 0
	for _, a := range appends {
		add(a.Seen)
		addAppended(append(buffer, a.Snapshot...))
		addAppended(append(buffer, a.Frame...))
		if a.Writes {
			addAppended(strconv.AppendInt(buffer, a.TTL.Milliseconds(), 10))
		} else {
			add("")
		}
		limits := buffer
		for _, n := range [...]float64{float64(a.Offset), milliseconds(a.Growth.Step), milliseconds(a.Growth.Horizon)} {
			limits = binary.BigEndian.AppendUint64(limits, math.Float64bits(n))
		}
		addAppended(limits)
		if a.Offset == 0 {
			short++
		}
	}
	c.args = append(c.args, &writeGate{ctx}, short)
	return c
}

func milliseconds(d time.Duration) float64 { return math.Ceil(float64(d) / float64(time.Millisecond)) }

func readReply(cmd *redis.Cmd, appends []*shared.Append) error {
	replies, err := cmd.Slice()
	if err != nil {
		return err
	}
	var stamp string
	if len(replies) > 0 {
		stamp, _ = replies[0].(string)
	}
	if len(stamp) != entry.StampSize {
		return errBadReply
	}
	at := entry.StampTime([]byte(stamp))
	for _, a := range appends {
		a.Stamp, a.Matched = at, true
	}
	for _, reply := range replies[1:] {
		fields, _ := reply.([]any)
		if len(fields) < 2 {
			return errBadReply
		}
		number, _ := fields[0].(int64)
		if number < 1 || number > int64(len(appends)) {
			return errBadReply
		}
		a := appends[number-1]
		a.Matched = fields[1] == int64(1)
		if len(fields) > 2 { // or else the key was absent
			a.Value, _ = fields[2].(string)
			if a.Value == "" {
				a.Err = entry.ErrDamaged
			}
		}
	}
	return nil
}
