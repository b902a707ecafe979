package serverlimit

import "time"

// A bucket counts a budget that refills evenly, and whose reset is when it is full.
// A count that is too low costs no throughput: the next report shows what was left.
type bucket struct {
	level     float64
	since     instant
	perSecond float64
	mostUsed  float64 // in any report
	serial    float64 // of the latest request whose report was used
}

func (k *bucket) spend(amount, size float64, now instant) {
	k.level = min(k.level+k.perSecond*max(now-k.since, 0).Seconds(), size) - amount
	k.since = max(k.since, now)
}

func (k *bucket) roomAt(need, size float64) instant {
	switch {
	case need <= k.level:
		return 0
	case need > size:
		return never
	}
	return k.since + seconds((need-k.level)/k.perSecond)
}

func (k *bucket) observe(b *budget, o *observation) {
	// Rounding matters least where most is used.
	if used := o.limit - o.remaining; used > 0 && used >= k.mostUsed/2 && (!o.refused || o.steady) {
		k.mostUsed = max(k.mostUsed, used)
		if used > 10*o.roundedTo {
			used -= o.roundedTo
		}
		k.perSecond = used / max(o.longestDelay, time.Millisecond).Seconds()
	} else if k.perSecond == 0 {
		k.perSecond = o.limit / time.Minute.Seconds()
	}
	if o.upTo.count < k.serial {
		return
	}
	// A server does not say whether its headers date from the request or from the answer, so the lower counts.
	refilled := k.perSecond * max(o.received-o.sent-travelTime, 0).Seconds()
	asOfRequest := o.remaining + refilled - b.amount(o.total.minus(o.upTo).plus(o.overtaken))
	asOfAnswer := o.remaining - b.amount(o.travelling)
	k.level, k.since, k.serial = max(min(asOfRequest, asOfAnswer), 0), o.received, o.upTo.count
}

// A shape tells whether a budget refills evenly, as it does if the time to its reset is
// in proportion to what is used. Names do not settle it: a token bucket may send the plain
// headers, and a gateway with fixed windows may send OpenAI's.
type shape struct {
	even, uneven bool // neither while it is not known

	atLeast, atMost   float64       // the seconds that one unit takes to come back
	shortest, longest time.Duration // of the delays
}

func (s *shape) observe(o *observation) {
	if s.atMost == 0 {
		s.atMost, s.shortest = maxNumber, never
	}
	used := o.limit - o.remaining
	if used > 0 {
		s.shortest, s.longest = min(s.shortest, o.longestDelay), max(s.longest, o.longestDelay)
		s.atLeast = max(s.atLeast, o.shortestDelay.Seconds()/used)
	}
	if used > o.roundedTo {
		s.atMost = min(s.atMost, o.longestDelay.Seconds()/(used-o.roundedTo))
	}
	const tolerance = 2
	s.uneven = s.atLeast > tolerance*s.atMost
	s.even = !s.uneven && (o.steady || s.longest/(2*tolerance) > s.shortest+time.Second)
}
