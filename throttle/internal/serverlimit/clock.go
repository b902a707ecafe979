package serverlimit

import "time"

const (
	// staleAfter is how far a Date may lag before the response is taken to come from a cache.
	// It allows for rounding, and for servers behind one name whose clocks differ a little.
	staleAfter = 3 * time.Second

	// unconfirmedHold is the longest hold on the word of a first response whose Date is
	// older than this. Only a second response can tell a cache from a clock that is slow.
	unconfirmedHold = time.Minute
)

// A serverClock is the latest that a server's clock is known to have shown. One Date is up to
// a second behind it, so the best of those seen is kept.
type serverClock struct {
	showed time.Time
	at     time.Time // by our clock

	sawStale bool // so the clock is worth keeping, to recognise the next stale response
}

// estimate returns what the server's clock shows at a time of ours.
func (c *serverClock) estimate(at time.Time) time.Time { return c.showed.Add(at.Sub(c.at)) }

// isStale reports whether a Date is from well before its request was sent, by both clocks.
func (c *serverClock) isStale(date, sent time.Time) bool {
	if date.IsZero() || c.at.IsZero() {
		return false
	}
	return sent.Unix()-date.Unix() > int64(staleAfter/time.Second) && c.estimate(sent).Sub(date) > staleAfter
}

// isUnconfirmed reports whether a Date is old by our clock, and is the first that the server has sent.
func (c *serverClock) isUnconfirmed(date, sent time.Time) bool {
	return c.at.IsZero() && !date.IsZero() && sent.Sub(date) > unconfirmedHold
}

// read returns the server's time, or a little less, when a response with this Date was received.
func (c *serverClock) read(date, sent, received time.Time) time.Time {
	switch {
	case date.IsZero():
		return received.Round(0)
	case c.isStale(date, sent):
		return date
	case date.Equal(c.showed):
		return c.estimate(received)
	}
	wentBack := c.estimate(sent).Sub(date) > time.Second
	if c.at.IsZero() || wentBack || date.After(c.estimate(received)) {
		c.showed, c.at = date, received
	}
	return c.estimate(received)
}
