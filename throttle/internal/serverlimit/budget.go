package serverlimit

import "time"

// probeTimeout is how long a response is awaited when only a response can tell whether there is room.
// Without it, one request that hangs would stop all others to its host.
const probeTimeout = time.Second

// A load is some requests, and the sum of the costs that the user gave them.
type load struct{ count, cost float64 }

func (l *load) add(cost float64)    { l.count, l.cost = l.count+1, l.cost+cost }
func (l *load) remove(cost float64) { l.count, l.cost = l.count-1, l.cost-cost }

// An observation is a report, with its request and its times by our clock.
type observation struct {
	report
	cost               float64 // as the user gave it
	sent, received     time.Time
	sentSeq, seq       uint64    // the host's count of events then and now, since times can be equal
	resetMin, resetMax time.Time // the reset is between these
	refused            bool
	inFlight           load // the others
}

// A budget is what is known of one of a server's limits.
type budget struct {
	id, partition  uint64
	scope          scope // matters only without a partition
	limit          float64
	unit           unit
	costPerRequest float64 // what the server has lately charged a request, if that was not 1
	updatedAt      time.Time
	updatedSeq     uint64
	updatedTwice   bool      // so a difference has shown what a request is charged
	retryAt        time.Time // from the Retry-After of the last response, which outranks its reset

	steady bool
	refill refill
	window window
}

func newBudget(o *observation, partition uint64, path string) budget {
	b := budget{id: o.id, partition: partition, scope: newScope(path), limit: o.limit, unit: o.unit, steady: o.steady}
	if b.unit == tokens && b.limit != unknown {
		b.costPerRequest = min(b.limit-o.remaining, b.limit/10) // others may have used most of that
	}
	return b
}

// amount is what l takes of the budget.
func (b *budget) amount(l load) float64 {
	if b.unit == requests || b.unit == parallel {
		return l.count
	}
	return max(l.cost, l.count*max(b.costPerRequest, 1))
}

func (b *budget) update(o *observation) {
	// The user's costs are taken to be the server's until it is seen to charge less.
	if b.unit == unnamed && o.report.cost > 0 {
		b.costPerRequest = o.report.cost
	} else if b.unit == unnamed && !o.refused && o.cost > 1 {
		if b.limit == unknown || b.limit-o.remaining < o.cost || b.window.remaining-o.remaining == 1 {
			b.unit = requests
		}
	}
	if b.steady {
		b.steady = b.refill.plausible(o)
	}
	charged := b.window.update(b, o)
	if b.steady {
		charged = b.refill.update(o)
	}
	if b.unit == tokens && charged > 0 {
		b.costPerRequest = max(charged, 0.9*b.costPerRequest)
	}
	b.updatedAt, b.updatedSeq, b.updatedTwice = o.received, o.seq, b.updatedSeq != 0
	if !o.sent.Before(b.retryAt) {
		b.retryAt = time.Time{}
	}
}

// chargeUnreported counts a request whose response said nothing of the budget, or that had none.
func (b *budget) chargeUnreported(cost float64, now time.Time) {
	amount := b.amount(load{1, cost})
	b.window.chargeUnreported(amount, now)
	b.refill.chargeUnreported(amount, b.limit, now)
}

// expired reports whether every reset that was reported for b had passed by then.
func (b *budget) expired(at time.Time) bool { return !at.Before(b.window.latest) }

// readyAt returns when a request fits beside those ahead of it, if no further response comes.
func (b *budget) readyAt(cost float64, ahead load, lastSent time.Time, maxBlock time.Duration) time.Time {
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
		return lastSent.Add(maxBlock)
	case b.steady:
		at = b.refill.readyAt(need, pending, b.limit, lastSent)
	default:
		at = b.window.readyAt(need, pending, b.limit, lastSent)
	}
	if b.unit == unnamed && !b.updatedTwice && cost > 1 && b.window.remaining >= 1 { // the server may count requests
		at = earlier(at, probeAt(b.updatedAt, pending, lastSent))
	}
	if !b.retryAt.IsZero() {
		at = earlier(at, probeAt(b.retryAt, pending, lastSent))
	}
	return earlier(at, probeAt(b.updatedAt.Add(maxBlock), pending, lastSent))
}

// probeAt returns when one request may go to find out what there is, from a time when there should be something.
func probeAt(from time.Time, pending float64, lastSent time.Time) time.Time {
	if pending > 0 {
		return later(from, lastSent.Add(probeTimeout))
	}
	return from
}
