package throttle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/throttle/internal/serverlimit"
)

// A call is one request on its way through a [Transport].
type call struct {
	t       *Transport
	ctx     context.Context
	tracked serverlimit.Request

	// charges has Limiter's, then those of Also, and then any for tracked.Paused, which costs nothing.
	charges []ratelimiter.Charge
	taken   ratelimiter.Results

	chargeBuffer [2]ratelimiter.Charge // enough for a transport without Also
	resultBuffer [2]ratelimiter.Result
}

func (t *Transport) roundTrip(r *http.Request, base http.RoundTripper) (*http.Response, error) {
	c, err := t.admit(r)
	if err != nil {
		if r.Body != nil {
			_ = r.Body.Close() // err matters more to the caller
		}
		return nil, err
	}
	if replaced, ok := base.(replacedTransport); ok {
		return c.send(replaced.markCharged(r, c), replaced.replacement)
	}
	if t.limitsInFlight() {
		return releaseAfter(c.release, func() (*http.Response, error) { return c.send(r, base) })
	}
	resp, err := c.send(r, base)
	if !t.settles() { // so nothing refers to c any more
		*c = call{}
		callPool.Put(c)
	}
	return resp, err
}

var callPool = sync.Pool{New: func() any { return new(call) }}

// admit returns once the request has been charged and may go.
func (t *Transport) admit(r *http.Request) (*call, error) {
	if err := t.validate(r); err != nil {
		return nil, err
	}
	c := t.begin(r)
	err := c.wait()
	if err == nil {
		return c, nil
	}
	c.tracked.End(nil, false)
	if errors.Is(err, context.DeadlineExceeded) {
		err = timeoutError{err}
	}
	return nil, err
}

func (t *Transport) validate(r *http.Request) error {
	switch {
	case t.Limiter == nil:
		return errors.New("throttle: no Limiter; set Transport.Limiter, or use NewHTTPClient")
	case t.MaxBlock < 0:
		return fmt.Errorf("throttle: Transport.MaxBlock must not be negative, got %v", t.MaxBlock)
	case r.URL == nil:
		return errors.New("throttle: Request.URL must not be nil")
	}
	for i, l := range t.Also {
		switch {
		case l.Limiter == nil:
			return fmt.Errorf("throttle: the Limiter of Also[%d] must not be nil", i)
		case l.Limiter == t.Limiter || slices.ContainsFunc(t.Also[:i], func(earlier Limit) bool { return earlier.Limiter == l.Limiter }):
			return fmt.Errorf("throttle: the Limiter of Also[%d] is already in use; each limit needs its own, or their keys would mix", i)
		}
	}
	return nil
}

// limit returns the transport's own for 0, and then those of Also.
func (t *Transport) limit(i int) Limit {
	if i > 0 {
		return t.Also[i-1]
	}
	return Limit{Limiter: t.Limiter, Name: t.Name, Key: t.Key, Cost: t.Cost, Quota: t.Quota}
}

func (t *Transport) limitsInFlight() bool {
	for i := range 1 + len(t.Also) {
		if t.limit(i).Limiter.Algorithm() == (algorithms.InFlight{}) {
			return true
		}
	}
	return false
}

func (t *Transport) begin(r *http.Request) *call {
	c := callPool.Get().(*call)
	c.t, c.ctx = t, r.Context()
	c.charges, c.taken = c.chargeBuffer[:0], c.resultBuffer[:0]
	host, ownKey, largestCost := ByHost(r), "", 0
	req := &c.tracked
	req.HTTP, req.MaxBlock = r, cmp.Or(t.MaxBlock, time.Hour)
	if t.Priority != nil {
		req.Priority = t.Priority(r)
	}
	for i := range 1 + len(t.Also) {
		charge, key := t.limit(i).charge(r, host)
		charge.Bucket = charge.Bucket.WithPriority(req.Priority)
		if i == 0 {
			ownKey = key
		}
		largestCost = max(largestCost, charge.Cost)
		c.charges = append(c.charges, charge)
	}
	req.Paused = c.charges[0].Bucket
	if ownKey != host { // a block on the key itself would hold other hosts too
		req.Paused = t.Limiter.GetOrAdd(ownKey + " paused by " + host).WithPriority(req.Priority)
		c.charges = append(c.charges, ratelimiter.Charge{Bucket: req.Paused})
	}
	t.serverLimits.Begin(req, ownKey, host, largestCost)
	return c
}

// wait waits for the server first. In the other order, all that a pause had held would go at once
// when it ended, faster than the user's limits.
func (c *call) wait() error {
	for {
		if err := c.tracked.Wait(c.ctx); err != nil {
			return err
		}
		if err := c.charge(); err != nil {
			return err
		}
		if c.tracked.Send() {
			return nil
		}
		for i, taken := range c.taken {
			// A storage that fails is reported to the limiter's OnError.
			_ = c.charges[i].Bucket.Settle(context.WithoutCancel(c.ctx), taken, 0)
		}
	}
}

func (c *call) charge() error {
	if len(c.charges) == 1 {
		taken, err := c.charges[0].Bucket.WaitN(c.ctx, c.charges[0].Cost)
		c.taken = append(c.taken[:0], taken)
		return err
	}
	taken, err := ratelimiter.WaitAll(c.ctx, c.charges...)
	c.taken = append(c.taken[:0], taken...)
	return err
}

// send is the rest of a round trip, once it has been charged.
func (c *call) send(r *http.Request, base http.RoundTripper) (*http.Response, error) {
	var received *http.Response
	defer func() { c.tracked.End(received, c.t.IgnoreLimitHeaders) }() // also if base panics
	if base == nil {
		base = http.DefaultTransport
	}
	resp, err := base.RoundTrip(r)
	if err == nil && resp != nil {
		received = resp
		c.attachTo(resp, r)
	}
	return resp, err
}

func (c *call) release() {
	for i, taken := range c.taken {
		c.charges[i].Bucket.Release(taken)
	}
}

// A timeoutError is a missed deadline in the form that url.Error.Timeout knows,
// which does not look inside wrapped errors.
type timeoutError struct{ error }

func (timeoutError) Timeout() bool   { return true }
func (e timeoutError) Unwrap() error { return e.error }
