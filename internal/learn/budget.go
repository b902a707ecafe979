package learn

import "time"

// patience is how long an answer is awaited when only an answer can tell whether there is room.
// Without it, one request that hangs would stop all others to its host.
const patience = time.Second

// A load is some requests, and the sum of the costs that the user gave them.
type load struct{ count, cost float64 }

func (l *load) add(cost float64)    { l.count, l.cost = l.count+1, l.cost+cost }
func (l *load) remove(cost float64) { l.count, l.cost = l.count-1, l.cost-cost }

// An answer is a report, with its request and its times by our clock.
type answer struct {
	report
	cost           float64 // as the user gave it
	sent, received time.Time
	sentAs, seq    uint64    // the host's count of events then and now, since times can be equal
	early, late    time.Time // the reset is between these
	refused        bool
	inFlight       load // the others
}

// A budget is what is known of one of a server's limits.
type budget struct {
	id, partition uint64
	scope         scope // matters only without a partition
	limit         float64
	unit          unit
	each          float64 // what the server has lately charged a request, if that was not 1
	heard         time.Time
	heardAs       uint64
	heardAgain    bool      // so a difference has shown what a request is charged
	retryAt       time.Time // from the Retry-After of the last answer, which outranks its reset

	steady bool
	refill refill
	window window
}

func newBudget(a *answer, partition uint64, path string) budget {
	b := budget{id: a.id, partition: partition, scope: newScope(path), limit: a.limit, unit: a.unit, steady: a.steady}
	if b.unit == tokens && b.limit != unknown {
		b.each = min(b.limit-a.remaining, b.limit/10) // others may have used most of that
	}
	return b
}

// amount is what l takes of the budget.
func (b *budget) amount(l load) float64 {
	if b.unit == requests || b.unit == parallel {
		return l.count
	}
	return max(l.cost, l.count*max(b.each, 1))
}

func (b *budget) hear(a *answer) {
	// The user's costs are taken to be the server's until it is seen to charge less.
	if b.unit == unnamed && a.report.cost > 0 {
		b.each = a.report.cost
	} else if b.unit == unnamed && !a.refused && a.cost > 1 {
		if b.limit == unknown || b.limit-a.remaining < a.cost || b.window.remaining-a.remaining == 1 {
			b.unit = requests
		}
	}
	if b.steady {
		b.steady = b.refill.plausible(a)
	}
	charged := b.window.hear(b, a)
	if b.steady {
		charged = b.refill.hear(a)
	}
	if b.unit == tokens && charged > 0 {
		b.each = max(charged, 0.9*b.each)
	}
	b.heard, b.heardAs, b.heardAgain = a.received, a.seq, b.heardAs != 0
	if !a.sent.Before(b.retryAt) {
		b.retryAt = time.Time{}
	}
}

// miss counts a request whose answer said nothing of the budget, or that had none.
func (b *budget) miss(cost float64, now time.Time) {
	amount := b.amount(load{1, cost})
	b.window.miss(amount, now)
	b.refill.miss(amount, b.limit, now)
}

// lapsed reports whether all that was heard of b had run out by then.
func (b *budget) lapsed(at time.Time) bool { return !at.Before(b.window.latest) }

// readyAt returns when a request fits beside those ahead of it, if nothing more is heard.
func (b *budget) readyAt(cost float64, ahead load, lastSent time.Time, maxHold time.Duration) time.Time {
	need, pending := b.amount(load{1, cost}), b.amount(ahead)
	if b.unit == tokens && b.steady && cost <= 1 {
		need *= 2 // it is only an average, and a margin costs a steady refill no throughput
	}
	if b.limit != unknown {
		need = min(need, b.limit)
	}
	var at time.Time
	switch {
	case b.unit == parallel && pending < b.limit:
		return at
	case b.unit == parallel:
		return lastSent.Add(maxHold)
	case b.steady:
		at = b.refill.readyAt(need, pending, b.limit, lastSent)
	default:
		at = b.window.readyAt(need, pending, b.limit, lastSent)
	}
	if b.unit == unnamed && !b.heardAgain && cost > 1 && b.window.remaining >= 1 { // the server may count requests
		at = earlier(at, probeAt(b.heard, pending, lastSent))
	}
	if !b.retryAt.IsZero() {
		at = earlier(at, probeAt(b.retryAt, pending, lastSent))
	}
	return earlier(at, probeAt(b.heard.Add(maxHold), pending, lastSent))
}

// probeAt returns when one request may go to find out what there is, from a time when there should be something.
func probeAt(from time.Time, pending float64, lastSent time.Time) time.Time {
	if pending > 0 {
		return later(from, lastSent.Add(patience))
	}
	return from
}
