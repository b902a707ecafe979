package entry

import (
	"encoding/hex"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/algorithms"
)

// journalOf stamps the ops a second apart.
func journalOf(a algorithms.Algorithm, ops ...Op) []byte {
	journal := []byte(Blank)
	for i := range ops {
		journal = AppendFrame(AppendStamp(journal, start+int64(i)*1e9), (&JournalOp{Op: ops[i]}).Record(nil, a, start))
	}
	return journal
}

// Never change these bytes: they must open in every later release.
const (
	goldenLeaseJournal = "01006b49d200000000001822088080a0bbd29df1fa311480e0ba84bf0300ffffffff0f3f9795456b49d201000000001422048080a0bbd2" +
		"9df1fa311480e0ba84bf03000eee33500b6b49d202000000001422128080a0bbd29df1fa311480e0ba84bf0300109aa25d716b49d20300" +
		"0000001422028080a0bbd29df1fa311480e0ba84bf03001267ee07576b49d204000000001824018080a0bbd29df1fa311480e0ba84bf03" +
		"00ffffffff0f14606ee76b49d20500000000142c028080a0bbd29df1fa311480e0ba84bf03000e6a17107f6b49d20600000000142e0480" +
		"80a0bbd29df1fa311480e0ba84bf03000e3d056de06b49d20700000000142c018080a0bbd29df1fa311480e0ba84bf030012dd40ca996b" +
		"49d20800000000142e0a8080a0bbd29df1fa311480e0ba84bf030014541a820c"
	goldenLeases = "05441c1480e0ba84bf03000080c0d2888e9ef1fa311080a08d8dcda1f1fa318080a0bbd29df1fa310e0080c8def08a0300140a80e0ba84" +
		"bf0300ffffffff0f0680a088b783037de32c30"
	goldenCalendarJournal = "01006b49d20000000000274208001480d0efc2aeefab09000280a8eeeba69eaff13180808889b3ffc10980808889b3ffc109c449efe06b" +
		"49d20100000000274208001480d0efc2aeefab09000280a8eeeba69eaff13180808889b3ffc10980808889b3ffc109c449efe06b49d202" +
		"00000000274208001480d0efc2aeefab09000280a8eeeba69eaff13180808889b3ffc10980808889b3ffc109c449efe06b49d203000000" +
		"00274208001480d0efc2aeefab09000280a8eeeba69eaff13180808889b3ffc10980808889b3ffc109c449efe0"
	goldenCalendar = "011e1480d0efc2aeefab09000080d0ccaee19df1fa311080a8fefd8c9db384323e763b26"
)

func TestStoredLeases(t *testing.T) {
	op := func(verb Verb, cost int64, id uint32) Op {
		return Op{Verb: verb, Cost: cost, Quota: quota, Receipt: Receipt{At: start, ID: id}}
	}
	journal := journalOf(algorithms.InFlight{}, op(Take, 4, 1<<31), op(Take, 2, 7), op(Take, 9, 8), op(Take, 1, 9), op(Settle, -1, 1<<31))
	assert.Equal(t, goldenLeaseJournal[:2*len(journal)], hex.EncodeToString(journal))
	for verb, held := range map[Verb]int64{Renew: 4, Restore: 9} {
		e, err := Decode(algorithms.InFlight{}, journalOf(algorithms.InFlight{}, op(Take, 4, 1), op(Take, 2, 2), op(Release, 0, 2), op(verb, 5, 3)))
		require.NoError(t, err)
		assert.Equal(t, held, e.heldAt(start+59e9))
	}
	for _, value := range []string{goldenLeaseJournal, goldenLeases} {
		e, err := Decode(algorithms.InFlight{}, unhex(t, value))
		require.NoError(t, err)
		assert.Equal(t, goldenLeases, hex.EncodeToString(e.Encode()))
		assert.Equal(t, []int64{8, 5, 0}, []int64{e.heldAt(start + 59e9), e.heldAt(start + 60e9), e.heldAt(start + 68e9)})
		_, err = Decode(algorithms.FixedWindow{}, unhex(t, value))
		assert.ErrorIs(t, err, ErrCorrupt)
	}
}

func TestStoredCalendarWindows(t *testing.T) {
	anchor := time.Unix(0, start+1e9).In(time.FixedZone("", 3600))
	take := Op{Verb: Take, Cost: 4, Quota: Quota{Limit: 10, Per: algorithms.Month}, Anchor: anchor}
	assert.Equal(t, goldenCalendarJournal, hex.EncodeToString(journalOf(algorithms.CalendarWindow{}, take, take, take, take)))
	for _, value := range []string{goldenCalendarJournal, goldenCalendar} {
		e, err := Decode(algorithms.CalendarWindow{}, unhex(t, value))
		require.NoError(t, err)
		assert.Equal(t, goldenCalendar, hex.EncodeToString(e.Encode()))
		assert.Equal(t, algorithms.State{At: start + 2e9, Used: 8, Aux: anchor.AddDate(0, 1, 0).UnixNano()}, e.State)
	}
}

// A process that has only a snapshot must go on as one that replayed everything, and both as a plain map.
func TestLeasesAgreeWithAModel(t *testing.T) {
	type modelLease struct{ cost, ends int64 }
	random, model := rand.New(rand.NewPCG(1, 2)), map[uint32]modelLease{}
	var whole, restored Entry
	for now := int64(start); now < start+5000e9; now += random.Int64N(3e9) {
		id := random.Uint32N(40)
		op := Op{Verb: []Verb{Take, Take, Release, Renew, Restore}[random.IntN(5)], Cost: 1, Quota: quota, Receipt: Receipt{At: start + int64(id%3), ID: id}}
		if op.Verb == Release && random.IntN(2) == 0 {
			op.Cost = 0
		}
		var held int64
		for id, l := range model {
			if l.ends <= now {
				delete(model, id)
			} else {
				held += l.cost
			}
		}
		own, has := model[id]
		switch {
		case op.Verb == Take && !has && held < int64(quota.Limit), op.Verb == Restore && !has, op.Verb >= Restore && own.cost > 0:
			model[id] = modelLease{1, now + int64(quota.Per)}
		case op.Verb == Release && own.cost > 0 && op.Cost == 0:
			delete(model, id)
		case op.Verb == Release && has:
			model[id] = modelLease{0, own.ends}
		}
		held += model[id].cost - own.cost

		var outs [2]Outcome
		whole.Apply(algorithms.InFlight{}, &op, now, &outs[0])
		restored.Apply(algorithms.InFlight{}, &op, now, &outs[1])
		require.Equal(t, outs[0], outs[1])
		require.Equal(t, max(int64(quota.Limit)-held, 0), outs[0].Remaining)
		var err error
		restored, err = Decode(algorithms.InFlight{}, restored.Encode())
		require.NoError(t, err)
	}
}

func TestASharedKeyHoldsOnlySoManyLeases(t *testing.T) {
	var e Entry
	var out Outcome
	for i := range int64(MaxLeases + 1) {
		e.Apply(algorithms.InFlight{}, &Op{Verb: Take, Cost: 1, Quota: perMinute(1 << 30), Receipt: Receipt{At: start + i*1e6, ID: 1 << 30}}, start+i*1e6, &out)
		require.Equal(t, i < MaxLeases, out.Allowed)
	}
	assert.ErrorIs(t, out.Err, ErrFull)
	assert.Less(t, len(e.Encode()), 400<<10, "it leaves room for a journal on Redis")
}
