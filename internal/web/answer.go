package web

import (
	"errors"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

// An Answer is a limiter's reply, and what else the response may tell of it.
type Answer struct {
	Result ratelimiter.Result
	Err    error

	Policy                   string // the limit's name in the [IETF] style; "default" if empty
	RemoteAddr, ForwardedFor string // of the request, which the [Tollbooth] style repeats
}

// Strictest returns the result that binds, and its index.
func Strictest(results ratelimiter.Results) (int, ratelimiter.Result) {
	strictest := results.Strictest()
	return slices.IndexFunc(results, func(r ratelimiter.Result) bool {
		r.Degraded = strictest.Degraded // which is that of them all
		return r == strictest
	}), strictest
}

// Allowed reports whether the request may go on.
func (a *Answer) Allowed() bool { return a.Result.Allowed && a.Err == nil }

// Decided reports whether the limit gave the answer, rather than a failure.
func (a *Answer) Decided() bool {
	return a.Err == nil || errors.Is(a.Err, ratelimiter.ErrCostTooLarge)
}

// hasLimit is false for a Cloner, which tells nothing of its own, and an infinite rate.
func (a *Answer) hasLimit() bool {
	return a.Decided() && a.Result.Per != 0 && a.Result.Limit != math.MaxInt
}

// Status is 200, 429, or 503 if there was no decision.
func (a *Answer) Status() int {
	switch {
	case a.Allowed():
		return http.StatusOK
	case a.Decided():
		return http.StatusTooManyRequests
	}
	return http.StatusServiceUnavailable
}

// RetryAfter is the value of that header, in seconds. It is 0, and there is no
// such header, unless this is a refusal that waiting can mend.
func (a *Answer) RetryAfter() int64 {
	if a.Result.Allowed || a.Err != nil || a.Result.RetryAfter == algorithms.Never {
		return 0
	}
	return max(seconds(a.Result.RetryAfter), 1)
}

// seconds rounds up, so that whoever waits that long is not early.
func seconds(d time.Duration) int64 {
	s := int64(d / time.Second)
	if d%time.Second > 0 {
		s++
	}
	return s
}

// PlainText is the content type of a refusal, unless the user chose another.
const PlainText = "text/plain; charset=utf-8"

// Refuse writes the whole of a plain refusal: headers, status and a line of text.
func (s Style) Refuse(w http.ResponseWriter, a *Answer) {
	s.Set(w.Header(), a, nil)
	http.Error(w, http.StatusText(a.Status()), a.Status())
}
