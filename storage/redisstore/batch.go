package redisstore

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimiter/ratelimiter/internal/backend"
	"github.com/ratelimiter/ratelimiter/internal/backend/remote"
)

// A job is a caller's op, or else the compaction of a journal.
type job struct {
	call       *remote.Call
	compaction *compaction
}

// A roundTrip is what goes to one server at once. They are pooled.
type roundTrip struct {
	server      *server
	keys        []keyBatch
	byKey       map[string]*keyBatch // a script reads all its keys first, so none may be in it twice
	short, long []*keyBatch
	compactions []*compaction
	buffer      []byte // holds the arguments; only its unused end is kept
}

var roundTrips = sync.Pool{New: func() any { return &roundTrip{byKey: map[string]*keyBatch{}} }}

func (t *roundTrip) release() {
	clear(t.keys)
	clear(t.byKey)
	*t = roundTrip{keys: t.keys[:0], byKey: t.byKey, short: t.short[:0], buffer: t.buffer}
	roundTrips.Put(t)
}

func (sv *server) flush(jobs []job) {
	if sv.routeToMasters(jobs) {
		return
	}
	t := roundTrips.Get().(*roundTrip)
	defer t.release()
	t.server, t.keys, t.buffer = sv, slices.Grow(t.keys, len(jobs)), slices.Grow(t.buffer, 192*len(jobs))
	for _, j := range jobs {
		switch c := j.call; {
		case c == nil:
			t.compactions = append(t.compactions, j.compaction)
		case c.BeginWrite():
			k := t.byKey[c.Key]
			if k == nil {
				t.keys = t.keys[:len(t.keys)+1]
				k = &t.keys[len(t.keys)-1]
				k.calls, t.byKey[c.Key] = k.first[:0], k
			}
			k.calls = append(k.calls, c)
		}
	}
	now := backend.Now()
	for i := range t.keys {
		k := &t.keys[i]
		switch long, err := k.encode(t, now); {
		case err != nil:
			k.fail(err)
		case long:
			t.long = append(t.long, k)
		default:
			t.short = append(t.short, k)
		}
	}
	t.send(now)
}

// routeToMasters hands on the jobs that came before a cluster client had loaded its slots.
func (sv *server) routeToMasters(jobs []job) (routed bool) {
	s := sv.storage
	cluster, ok := s.client.(*redis.ClusterClient)
	if !ok || sv != s.defaultServer {
		return false
	}
	_, err := cluster.MasterForKey(context.Background(), "")
	s.slotsLoaded.Store(s.slotsLoaded.Load() || err == nil)
	for _, j := range jobs {
		if j.call != nil && s.serverOf(j.call.Key) == sv { // nobody has its slot, as the call will find
			return false
		}
	}
	for _, j := range jobs {
		if j.call != nil {
			s.serverOf(j.call.Key).submit(j.call)
		}
	}
	return true
}

// send makes the round trip, and answers the callers.
func (t *roundTrip) send(began int64) {
	sv, keysPerCall := t.server, 1
	if len(t.short)+len(t.long) > 1 || len(t.compactions) > 1 {
		keysPerCall = sv.keysPerCall()
	}
	var calls []*scriptCall
	for part := range slices.Chunk(t.compactions, keysPerCall) { // first, as an op may be waiting for one
		calls = append(calls, compactCall(part))
	}
	var parts [][]*keyBatch
	for long, keys := range [...][]*keyBatch{t.short, t.long} {
		for part := range slices.Chunk(keys, keysPerCall) {
			calls, parts = append(calls, appendCall(part, long)), append(parts, part)
		}
	}
	if len(calls) == 0 {
		return
	}
	// The client's own timeouts end this. The callers leave sooner, and a late reply still tells what was charged.
	send(context.Background(), sv.client(), func() { sv.lastHeard.Store(backend.Now()) }, calls...)

	// A compaction that failed needs nothing: a later one will do its work.
	now := backend.Now()
	for i, c := range calls[len(calls)-len(parts):] {
		sv.answer(parts[i], c.reply, began, now)
	}
}

func compactCall(compactions []*compaction) *scriptCall {
	c := newScriptCall(compactScript, len(compactions), 2*len(compactions))
	for _, each := range compactions {
		c.args = append(c.args, each.key)
	}
	for _, each := range compactions {
		c.args = append(c.args, each.frames, each.snapshot)
	}
	return c
}

// appendCall passes pointers, which go in an interface without being allocated.
func appendCall(keys []*keyBatch, long int) *scriptCall {
	c := newScriptCall(appendScript, len(keys), argsPerKey*len(keys)+1)
	for _, k := range keys {
		c.args = append(c.args, k.key)
	}
	for _, k := range keys {
		c.args = append(c.args, &k.frames, &k.knownStamp, &k.snapshot, &k.ttl, &k.lifetime)
	}
	c.args = append(c.args, long)
	return c
}

func (sv *server) answer(keys []*keyBatch, cmd *redis.Cmd, began, now int64) {
	replies, err := cmd.Slice()
	var stamp string
	if err == nil && len(replies) > len(keys) {
		stamp, _ = replies[len(keys)].(string)
	}
	if err == nil && len(stamp) != backend.StampSize {
		err = errBadReply
	}
	if err != nil {
		sv.fail(keys, err)
		return
	}
	sv.lastHeard.Store(now)
	withoutMemory := replies[len(keys)+1:]
	for _, number := range withoutMemory {
		if i, _ := number.(int64); i >= 1 && i <= int64(len(keys)) {
			keys[i-1].noMemory = true
		}
	}
	if slices.ContainsFunc(keys, func(k *keyBatch) bool { return k.frames != "" }) { // or else it proves only that reads work
		sv.AnsweredWrite(began)
	}
	for i, k := range keys {
		sv.replay(k, replies[i], stamp, now)
	}
}

func (sv *server) fail(keys []*keyBatch, err error) {
	// If the call went to the wrong node because of either short cut, it is sent again without them.
	wasPromoted, hadManyKeys := sv.promoted.Swap(nil) != nil, len(keys) > 1
	if misrouted(err) && (wasPromoted || hadManyKeys) {
		sv.manyKeys.Store(false)
		for _, k := range keys {
			sv.resubmit(k, 0)
		}
		return
	}
	for _, k := range keys {
		for _, c := range k.calls {
			if wroteNothing(err) {
				c.NotWritten()
			}
			c.Fail(err)
		}
	}
}

// resubmit is for a batch of which nothing was written.
func (sv *server) resubmit(k *keyBatch, after time.Duration) {
	for _, c := range k.calls {
		c.LostRace()
		time.AfterFunc(after, func() { sv.submit(c) })
	}
}
