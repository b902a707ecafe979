package entry

import (
	"encoding/hex"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/algorithms"
)

const start = 1_800_000_000e9

var builtIn = []algorithms.Algorithm{
	algorithms.TokenBucket{}, algorithms.FixedWindow{}, algorithms.SlidingWindowLog{}, algorithms.SlidingWindowCounter{},
	algorithms.CalendarWindow{}, algorithms.InFlight{},
}

func perMinute(limit int) Quota {
	return Quota{Limit: limit, Per: time.Minute}
}

var quota = perMinute(10)

// history has every verb that is stored, a denial, and a change of quota.
var history = []struct {
	second byte
	op     Op
}{
	{0, Op{Verb: Take, Cost: 4, Quota: quota}},
	{7, Op{Verb: Take, Cost: 5, Quota: quota}},
	{8, Op{Verb: Take, Cost: 9, Quota: quota}},
	{9, Op{Verb: Settle, Cost: -1, Quota: quota, Receipt: Receipt{At: start}}},
	{20, Op{Verb: Take, Cost: 3, Quota: perMinute(12)}},
	{64, Op{Verb: Take, Cost: 1, Quota: perMinute(12)}},
	{65, Op{Verb: Block, Cost: int64(time.Hour), Quota: quota}},
}

// These bytes are format 1, and must open in every later release. Never change them.
const goldenJournal = "01006b49d200000000000b0208001480e0ba84bf03009bfc5d4f6b49d207000000000b020a001480e0ba84bf03009f098d726b49" +
	"d208000000000b0212001480e0ba84bf0300ab704c6e6b49d209000000001304018080a0bbd29df1fa311480e0ba84bf03006df9" +
	"4bca6b49d214000000000b0206001880e0ba84bf0300d29a78b36b49d240000000000b0202001880e0ba84bf0300db71d8c96b49" +
	"d2410000000011068080c58bc6d101001480e0ba84bf030058218313"

var goldenSnapshots = map[algorithms.Algorithm]string{
	algorithms.TokenBucket{}:          "01241880e0ba84bf030080a8cfebfcf2f2fa318080b4a6afa1f1fa31028080b4a6afa1f1fa31a787228c",
	algorithms.FixedWindow{}:          "01241880e0ba84bf030080a8cfebfcf2f2fa318080b4a6afa1f1fa31028080b4a6afa1f1fa31a787228c",
	algorithms.SlidingWindowLog{}:     "01331880e0ba84bf030080a8cfebfcf2f2fa318080b4a6afa1f1fa3100008098fcce869ef1fa310a8088e2ed600680e0d5e9c702023f9941cd",
	algorithms.SlidingWindowCounter{}: "011c1880e0ba84bf030080a8cfebfcf2f2fa318080b4a6afa1f1fa310216dc8b3ef0",
}

func unhex(t require.TestingT, s string) []byte {
	b, err := hex.DecodeString(s)
	require.NoError(t, err)
	return b
}

func TestFormat1(t *testing.T) {
	journal := []byte(Blank)
	for _, h := range history {
		journal = AppendFrame(append(journal, 0x6b, 0x49, 0xd2, h.second, 0, 0, 0, 0), (&JournalOp{Op: h.op}).Record(nil, algorithms.TokenBucket{}, start))
	}
	assert.Equal(t, goldenJournal, hex.EncodeToString(journal))

	for a, snapshot := range goldenSnapshots {
		var direct Entry
		for _, h := range history {
			direct.Apply(a, &h.op, start+int64(h.second)*1e9, new(Outcome))
		}
		assert.Equal(t, snapshot, hex.EncodeToString(direct.Encode()), a.Name())
		for _, value := range []string{goldenJournal, snapshot} {
			e, err := Decode(a, unhex(t, value))
			require.NoError(t, err)
			assert.Equal(t, snapshot, hex.EncodeToString(e.Encode()), a.Name())
		}
	}
}

// These bytes, too, must open in every later release.
const (
	goldenPeriods   = "02581c1480e0ba84bf0300008080a0bbd29df1fa31048080a0bbd29df1fa311c028080c58bc6d101128080a0bbd29df1fa31048080a0bbd29df1fa311d028080f89492a52792008080a0bbd29df1fa31048080a0bbd29df1fa31239e0c94"
	goldenClone     = "030e8080a0bbd29df1fa317374617465cf98845d"
	goldenTombstone = "04098080a0bbd29df1fa315355a449"
)

func TestLaterFormats(t *testing.T) {
	a, rate := algorithms.TokenBucket{}, algorithms.Quota{Limit: 1, Per: time.Hour, Burst: 9}
	var e Entry
	for _, q := range []Quota{quota, TemplateQuota(rate), {Limit: 1, Per: 24 * time.Hour, Burst: 9}} {
		e.Apply(a, &Op{Verb: Take, Cost: 2, Quota: q}, start, new(Outcome))
	}
	assert.Equal(t, goldenPeriods, hex.EncodeToString(e.Encode()))
	decoded, err := Decode(a, unhex(t, goldenPeriods))
	require.NoError(t, err)
	assert.Equal(t, e, decoded)
	e.Apply(a, &Op{Verb: Block, Cost: 1}, start+int64(3*time.Hour), new(Outcome))
	assert.EqualValues(t, FormatOnePeriod, e.Encode()[0], "once only one period counts")

	assert.Equal(t, goldenClone, hex.EncodeToString((&Entry{Cloned: &Cloned{[]byte("state"), start}}).Encode()))
	decoded, err = Decode(marshalledCloner{}, unhex(t, goldenClone))
	require.NoError(t, err)
	assert.Equal(t, &Cloned{[]byte("state"), start}, decoded.Cloned)

	assert.Equal(t, goldenTombstone, hex.EncodeToString(Tombstone(start)))
	_, err = SkipTombstone(unhex(t, goldenTombstone), start-1)
	assert.ErrorIs(t, err, ErrDeleting)
	value, err := SkipTombstone(unhex(t, goldenTombstone), start)
	assert.NoError(t, err)
	assert.Empty(t, value)
}

func TestAnyDamageToASnapshotIsSeen(t *testing.T) {
	for a, snapshot := range goldenSnapshots {
		for i := range len(snapshot) / 2 {
			value := unhex(t, snapshot)
			value[i] ^= 1 << (i % 8)
			_, err := Decode(a, value)
			assert.ErrorIs(t, err, ErrCorrupt, "byte %d changed", i)
			_, err = Decode(a, unhex(t, snapshot)[:max(i, 1)])
			assert.ErrorIs(t, err, ErrCorrupt, "cut at %d", i)
		}
	}
}

func TestTimeNeverRunsBack(t *testing.T) {
	for _, a := range builtIn {
		var e Entry
		allowed := 0
		for i := range int64(100) {
			if e.Apply(a, &Op{Verb: Take, Cost: 1, Quota: Quota{Limit: 1, Per: time.Second}}, start-i%2*10e9, new(Outcome)) {
				allowed++
			}
		}
		assert.Equal(t, 1, allowed, a.Name())
		assert.Greater(t, e.Life(a, start-1), time.Second, "a sweeper whose clock is behind keeps the key")
	}
}

// The input is tried as it is, and also framed, since chance finds no checksum.
func FuzzDecode(f *testing.F) {
	f.Add(unhex(f, goldenJournal), []byte{})
	periods := unhex(f, goldenPeriods)
	f.Add(periods[2:len(periods)-4], []byte{})
	leases := unhex(f, goldenLeases)
	f.Add(leases[2:len(leases)-4], (&JournalOp{Verb: Renew, Cost: 1, Quota: quota}).Record(nil, algorithms.InFlight{}, start))
	f.Add([]byte{}, (&JournalOp{Verb: Take, Cost: 1, Quota: quota}).Record(nil, algorithms.CalendarWindow{}, start))
	for _, snapshot := range goldenSnapshots {
		value := unhex(f, snapshot)
		for _, h := range history {
			f.Add(value[2:len(value)-4], (&JournalOp{Op: h.op}).Record(nil, algorithms.TokenBucket{}, start))
		}
	}
	f.Fuzz(func(t *testing.T, snapshot, ops []byte) {
		framed := AppendFrame([]byte{FormatOnePeriod}, snapshot)
		for _, value := range [][]byte{snapshot, framed, AppendFrame([]byte{FormatPeriods}, snapshot), AppendFrame([]byte{FormatLeases}, snapshot),
			AppendFrame(append(framed, 0x6b, 0x49, 0xd3, 0, 0, 0, 0, 0), ops)} {
			for _, a := range builtIn {
				e, err := Decode(a, value)
				if err != nil {
					require.ErrorIs(t, err, ErrCorrupt)
					continue
				}
				var out Outcome
				e.Apply(a, &Op{Verb: Take, Cost: 1, Quota: quota}, start, &out)
				require.GreaterOrEqual(t, min(out.RetryAfter, out.ResetAfter, e.Life(a, start)), time.Duration(0))
				again, err := Decode(a, e.Encode())
				require.NoError(t, err, "what was read can be written and read again")
				if e.Leases != nil { // reading works out anew when the last of them ends
					require.LessOrEqual(t, again.State.Aux, max(e.State.Aux, 0))
					again.State.Aux = e.State.Aux
				}
				require.Equal(t, e.Encode(), again.Encode())
			}
		}
	})
}
