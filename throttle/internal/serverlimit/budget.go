package serverlimit

import "time"

const (
	// travelTime is how long a request is given to reach the server and be counted. Requests
	// that leave closer together than this may be counted in any order.
	travelTime = 250 * time.Millisecond

	// refusalTime is how long a refusal is given to come back. Servers refuse at once,
	// however long they take to serve.
	refusalTime = time.Second

	// A hold of more than longHold, which no refusal has backed, is tested by a probe after probeAfter.
	longHold   = 2 * time.Minute
	probeAfter = time.Minute
)

// A load is some requests, and the sum of the costs that the user gave them.
type load struct{ count, cost float64 }

func (l load) plus(o load) load   { return load{l.count + o.count, l.cost + o.cost} }
func (l load) minus(o load) load  { return load{l.count - o.count, l.cost - o.cost} }
func (l load) atMost(o load) load { return load{min(l.count, o.count), min(l.cost, o.cost)} }

// An answer is what is known of a request when it ends. Its loads are of the request's group.
type answer struct {
	sent, received instant
	refused        bool
	own            load // this request
	upTo           load // all that were sent up to this one, so its count is the request's serial number
	total          load // all that have been sent
	overtaken      load // those sent before this one that may have been counted after it
	travelling     load // those that may not have reached the server yet
}

// An observation is a report with the answer that it came in.
type observation struct {
	*report
	*answer
	resetTimes
}

// A budget is what is known of one of a server's limits. It refills evenly if the server's
// resets fit that, and otherwise at its reset. Both counts are kept, since that may show late.
type budget struct {
	id    uint64
	limit float64 // as reported, or unknown
	size  float64 // the limit, or else the most that has been seen of it
	unit  unit
	price price

	shape  shape
	bucket bucket
	window window

	heard   instant       // of the last report or probe
	probe   float64       // the serial number of the last request that tested a long hold
	backed  time.Duration // a refusal has shown that the server means holds this long
	retryAt instant       // a Retry-After allows one request then, whatever the count says; 0 if none
}

func newBudget(o *observation, unanswered load) budget {
	b := budget{id: o.id, limit: o.limit, size: max(o.limit, 1), unit: o.unit, price: firstPrice(o)}
	b.window.unanswered = unanswered
	if o.unit == spacing {
		// What went before the rate was known is paid for now.
		b.bucket = bucket{level: -unanswered.count, since: o.received}
	}
	return b
}

// amount is what l takes of the budget.
func (b *budget) amount(l load) float64 {
	if b.price.perCost == 0 {
		return l.count
	}
	return l.cost * b.price.perCost
}

func (b *budget) refillsEvenly() bool { return b.unit == spacing || b.shape.even }

func (b *budget) observe(o *observation) {
	b.heard = o.received
	if b.unit == spacing {
		b.bucket.perSecond = o.perSecond
		return
	}
	if b.limit == unknown {
		b.size = max(b.size, o.remaining+1)
	}
	if o.upTo.count == b.probe {
		b.backed = 0
		if o.refused {
			b.backed = 2 * (o.latest - o.sent + probeAfter)
		}
	}
	b.price.observe(b, o)
	b.window.observe(b, o)
	if b.limit != unknown && o.reset.given() && !b.shape.uneven {
		if o.steady || !o.refused { // the reset of a refusal may be when one request fits
			b.shape.observe(o)
		}
		b.bucket.observe(b, o)
	}
}

// readyAt returns when a request fits beside those that have been promised room, if no further response comes.
func (b *budget) readyAt(own, promised, unanswered load, maxBlock time.Duration) instant {
	if b.unit == parallel {
		if unanswered.count+promised.count < b.limit {
			return 0
		}
		return b.heard + maxBlock
	}
	at := b.roomAt(own, promised)
	if promised.count > 0 { // one probe at a time
		return at
	}
	if b.retryAt != 0 {
		at = min(at, b.retryAt)
	}
	if at-b.heard > max(longHold, b.backed) {
		at = b.heard + probeAfter
	}
	return min(at, b.heard+maxBlock)
}

// roomAt is when the count says that there is room.
func (b *budget) roomAt(own, promised load) instant {
	need := min(b.amount(own), b.size)
	if !b.refillsEvenly() {
		return b.window.roomAt(need, b.amount(promised))
	}
	if b.price.perCost != 0 {
		need += min(2*need, (b.size-need)/3) // the price is an average, and what is left in a bucket is not lost
	}
	return b.bucket.roomAt(need+b.amount(promised), b.size)
}

// send charges a request, whose serial number is given.
func (b *budget) send(own load, serial float64, now instant) {
	if b.unit == parallel {
		b.heard = now
		return
	}
	if b.roomAt(own, load{}) > now {
		if b.retryAt == 0 {
			b.probe = serial
		}
		b.heard = now
	}
	b.retryAt = 0
	b.bucket.spend(b.amount(own), b.size, now)
	if b.window.send(b, own, serial, now) {
		b.heard = now
	}
}
