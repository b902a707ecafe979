package serverlimit

import "time"

// An instant is a time by our monotonic clock, counted from the Tracker's epoch.
type instant = time.Duration

// never is an instant that sums and differences of instants do not overflow.
const never instant = 1 << 62

// A clock is our time and the server's when a response came. It is zero if the response has no time that needs it.
type clock struct {
	now  time.Time
	date time.Time // the Date header, or now if there is none
}

// until returns how long after the response t is, or a little more.
func (c clock) until(t serverTime) time.Duration {
	if t.date.IsZero() {
		return t.delay
	}
	return max(min(t.date.Sub(c.date), maxDelay), -maxDelay)
}

// resetTimes are a report's reset by our clock. A server does not say whether a delay counts from
// the request or from the answer, and its Date shows its clock only to a second.
type resetTimes struct {
	likely instant // if it counted when the request arrived, by a clock that agrees with ours
	latest instant

	shortestDelay, longestDelay time.Duration // from when the server counted
}

// place works out o's resetTimes. It reports false for a reset that was long past, as in a stored response.
func (o *observation) place(c clock) bool {
	delay, took := c.until(o.reset), o.received-o.sent
	if o.reset.date.IsZero() {
		if !o.reset.given() {
			delay = max(o.window, time.Second)
		} else if delay == 0 && o.remaining == 0 && o.reset.precision == time.Second { // rounded down
			delay = time.Second
		}
		o.resetTimes = resetTimes{o.sent + min(took, travelTime) + delay, o.received + delay, delay - o.reset.precision, delay}
		return true
	}
	o.latest = o.received + delay
	o.likely = o.latest
	if behind := c.now.Sub(c.date); behind >= 0 && behind < took+time.Second { // the clocks agree
		o.likely -= behind
	}
	o.shortestDelay, o.longestDelay = o.likely-o.received-o.reset.precision-time.Second, o.likely-o.sent
	return o.longestDelay > -time.Second
}
