package throttle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// A Transport is an [http.RoundTripper] that makes each request wait for a
// limiter. Processes whose limiters share a storage share one budget.
//
// A 429, or a 503 with Retry-After, blocks the request's key for the time given,
// from one second up to MaxBlock. That response still goes to the caller:
// nothing is retried.
//
// It is safe for concurrent use. Do not change its fields once it is in use.
type Transport struct {
	// Limiter is required. Its template must not be a [ratelimiter.Cloner],
	// which cannot wait. Under an in-flight limit, a request holds its place until the
	// response's body is closed or has been read to its end.
	Limiter *ratelimiter.BucketLimiter

	// Base sends the requests; nil means [http.DefaultTransport].
	Base http.RoundTripper

	// Key says whose budget a request spends; nil means [ByHost].
	Key func(*http.Request) string

	// Cost says how much it spends; nil means 1.
	Cost func(*http.Request) int

	// MaxBlock caps the time for which one response can block a key; 0 means an hour.
	MaxBlock time.Duration
}

// ByHost gives each host and port its own budget. Letter case, a final dot and
// the scheme's default port make no difference.
func ByHost(r *http.Request) string {
	host := web.Host(r.URL.Host)
	port := strings.TrimLeft(r.URL.Port(), "0")
	if port == "" || port == "80" && r.URL.Scheme == "http" || port == "443" && r.URL.Scheme == "https" {
		return host
	}
	return net.JoinHostPort(host, port)
}

// Global gives all requests one budget.
func Global(*http.Request) string { return "global" }

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	bucket, taken, err := t.wait(r)
	if err != nil {
		if r.Body != nil {
			_ = r.Body.Close() // err is what the caller must hear of
		}
		return nil, err
	}
	if _, inFlight := t.Limiter.Algorithm().(algorithms.InFlight); inFlight {
		return releaseAfter(func() { bucket.Release(taken) }, func() (*http.Response, error) { return t.send(r, bucket) })
	}
	return t.send(r, bucket)
}

// send is the rest of a round trip, once bucket has been charged.
func (t *Transport) send(r *http.Request, bucket ratelimiter.Bucket) (*http.Response, error) {
	resp, err := t.base().RoundTrip(r)
	if err == nil && resp != nil && asksForPause(resp) {
		pause := max(time.Second, retryAfter(resp.Header, cmp.Or(t.MaxBlock, time.Hour)))
		// The server's word holds even if this caller has just given up. A
		// storage that fails is reported to the limiter's OnError.
		_ = bucket.Block(context.WithoutCancel(r.Context()), pause)
	}
	return resp, err
}

// CloseIdleConnections closes those of Base, for [http.Client.CloseIdleConnections].
func (t *Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.Base}).CloseIdleConnections()
}

func (t *Transport) base() http.RoundTripper {
	if t.Base == nil {
		return http.DefaultTransport
	}
	return t.Base
}

// wait returns the bucket that it charged.
func (t *Transport) wait(r *http.Request) (bucket ratelimiter.Bucket, taken ratelimiter.Result, err error) {
	switch {
	case t.Limiter == nil:
		return bucket, taken, errors.New("throttle: no Limiter; set Transport.Limiter, or use NewHTTPClient")
	case t.MaxBlock < 0:
		return bucket, taken, fmt.Errorf("throttle: Transport.MaxBlock must not be negative, got %v", t.MaxBlock)
	case r.URL == nil:
		return bucket, taken, errors.New("throttle: Request.URL must not be nil")
	}
	key, cost := t.Key, 1
	if key == nil {
		key = ByHost
	}
	if t.Cost != nil {
		cost = t.Cost(r)
	}
	bucket = t.Limiter.GetOrAdd(key(r))
	if taken, err = bucket.WaitN(r.Context(), cost); errors.Is(err, context.DeadlineExceeded) {
		err = timeoutError{err}
	}
	return bucket, taken, err
}

// A timeoutError is a missed deadline in the form that url.Error.Timeout knows,
// which does not look inside wrapped errors.
type timeoutError struct{ error }

func (timeoutError) Timeout() bool   { return true }
func (e timeoutError) Unwrap() error { return e.error }

func asksForPause(resp *http.Response) bool {
	return resp.StatusCode == http.StatusTooManyRequests ||
		resp.StatusCode == http.StatusServiceUnavailable && resp.Header.Get("Retry-After") != ""
}

// retryAfter is the time that h asks for, up to limit, or 0 if it is unreadable.
func retryAfter(h http.Header, limit time.Duration) time.Duration {
	value := h.Get("Retry-After")
	// Some servers send fractions. Too many digits give an error, with infinity.
	if seconds, _ := strconv.ParseFloat(value, 64); seconds >= limit.Seconds() {
		return limit
	} else if seconds > 0 {
		return time.Duration(seconds * float64(time.Second))
	}
	until, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	// The date is by the server's clock, which need not agree with ours.
	now, err := http.ParseTime(h.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return min(until.Sub(now), limit)
}
