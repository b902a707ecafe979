package entry

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
)

// A reservation is a take from a token bucket with the same rate and a far larger burst.
// Quotas of one period share their use, so under the real burst that leaves a debt. And as
// it is a take, a block refuses it in the same step, and a journal holds it as one.

// IsTokenBucket reports whether a, which may be nil, is the built-in token bucket.
func IsTokenBucket(a algorithms.Algorithm) bool {
	return a != nil && a.Name() == algorithms.TokenBucket{}.Name()
}

// Tokens is the size of a token bucket under q.
func (q Quota) Tokens() int { return cmp.Or(q.Burst, q.Limit) }

// WithRoomForDebt returns the quota under which a reservation is taken.
func (q Quota) WithRoomForDebt() Quota {
	const (
		bursts = 1 << 16
		least  = math.MaxInt32>>1 - 1 // a process with 32 bits can still read this
		most   = math.MaxInt>>1 - 1   // see appendQuota
	)
	q.Burst = max(q.Tokens(), min(q.Tokens(), most/bursts)*bursts, least)
	return q
}

// refundReservation refunds a reservation. Later ones keep their times, so while the bucket is in debt
// the refund leaves out what they cost. Or the next reservation would get a turn that is taken.
// What is left out is noted as a gap, and refunded once all the turns after it have been.
func (e *Entry) refundReservation(a algorithms.Algorithm, op *Op, now int64, out *Outcome) (changed bool) {
	q, usage := op.Quota, e.Find(op.Quota)
	refund := Op{Verb: Settle, Quota: q, Receipt: op.Receipt}
	if usage == nil || op.Receipt.At < usage.State.Aux { // it has been full, or reset, since
		return e.Apply(a, &refund, now, out)
	}
	life, refill := usage.Life(a, now), Refill(a, q.Plain(), q.Tokens())
	switch {
	case life <= refill:
		refund.Cost = op.Cost
	case usage.Quota.Limit == q.Limit && usage.Quota.Per == q.Per: // at another rate there is no telling what came later
		t := turnsOf(usage, arithmetic.SaturatingAdd(now, life))
		refund.Cost = -t.cancel(op.FullAt, -op.Cost)
		usage.State, changed = t.stateWithGapsAfter(usage.State, arithmetic.SaturatingAdd(now, refill)), true
	}
	// The refund's age counts from the turn, not from when that was reserved.
	refund.Receipt.At = max(op.Receipt.At, min(op.FullAt-int64(refill), now))
	return e.Apply(a, &refund, now, out) || changed
}

// turns is the line of a bucket's reservations. Each has its place in it by the time
// at which it left the bucket to be full again.
type turns struct {
	limit, per int64
	end        int64 // of the last
	gaps       []gap // in order
}

// A gap is a run of cancelled turns that has open ones after it.
type gap struct{ end, cost int64 }

// maxGaps bounds a key's state. A gap that is dropped only stays charged.
const maxGaps = 2048

// cancel returns how much can be refunded, now that the turn that ends at end gives back cost.
func (t *turns) cancel(end, cost int64) (refund int64) {
	behind := arithmetic.Mul(max(t.end-end, 0), t.limit).DivUp(t.per)
	refund = max(cost-behind, 0)
	if refund < cost {
		t.addGap(gap{end - t.timeOf(refund), cost - refund})
	}
	for len(t.gaps) > 0 {
		last := t.gaps[len(t.gaps)-1]
		if !t.reaches(last.end, t.end-t.timeOf(refund)) {
			break
		}
		refund, t.gaps = refund+last.cost, t.gaps[:len(t.gaps)-1]
	}
	return refund
}

func (t *turns) timeOf(tokens int64) int64 { return arithmetic.Mul(tokens, t.per).Div(t.limit) }

// reaches reports whether no turn lies between two times. Those are rounded, so it allows half a token.
func (t *turns) reaches(end, start int64) bool { return start-end <= t.timeOf(1)/2 }

// addGap joins gaps that touch, so that any number of turns that are cancelled in order make one.
func (t *turns) addGap(added gap) {
	i, _ := slices.BinarySearchFunc(t.gaps, added, func(a, b gap) int { return cmp.Compare(a.end, b.end) })
	all := slices.Insert(t.gaps, i, added)
	t.gaps = all[:1]
	for _, g := range all[1:] {
		if last := &t.gaps[len(t.gaps)-1]; t.reaches(last.end, g.end-t.timeOf(g.cost)) {
			*last = gap{g.end, last.cost + g.cost}
		} else {
			t.gaps = append(t.gaps, g)
		}
	}
}

// Gaps are stored where a sliding log has its hits. A token bucket has no other use for that
// part of a state, and every release keeps it. It can be reached only through the stored form.

func turnsOf(u *Usage, end int64) turns {
	t := turns{limit: int64(u.Quota.Limit), per: int64(u.Quota.Per), end: end}
	stored, _ := u.State.AppendBinary(nil) // never fails
	r := reader{rest: stored[len(appendNumbers(nil, u.State)):]}
	for end := int64(0); len(r.rest) > 0; {
		end += r.number()
		t.gaps = append(t.gaps, gap{end, r.number()})
	}
	return t
}

// stateWithGapsAfter returns s with the gaps that end after a time. The turns of the others have passed.
func (t *turns) stateWithGapsAfter(s algorithms.State, after int64) algorithms.State {
	stored, previous := appendNumbers(nil, s), int64(0)
	for _, g := range t.gaps[max(len(t.gaps)-maxGaps, 0):] {
		if g.end > after {
			stored = binary.AppendVarint(binary.AppendVarint(stored, g.end-previous), g.cost)
			previous = g.end
		}
	}
	var withGaps algorithms.State
	if withGaps.UnmarshalBinary(stored) != nil { // a receipt was made up
		return s
	}
	return withGaps
}

func appendNumbers(b []byte, s algorithms.State) []byte {
	b, _ = algorithms.State{At: s.At, Used: s.Used, Aux: s.Aux}.AppendBinary(b)
	return b
}
