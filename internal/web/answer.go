package web

import (
	"cmp"
	"errors"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/enforce"
)

// ErrAmbiguous refuses a request that would have to be charged under too many keys or paths.
var ErrAmbiguous = errors.New("ratelimiter: the request's path or key can be read in too many ways")

// An Answer is the strictest limit's reply.
type Answer struct {
	Result ratelimiter.Result
	Err    error
	Policy string // the limit's name
}

// Allowed reports whether the request may go on.
func (a *Answer) Allowed() bool { return a.Result.Allowed && a.Err == nil }

func (a *Answer) hasLimit() bool { return hasLimit(&a.Result, a.Err) }

// hasLimit is false for a failure, a Cloner, which tells nothing of its own, and an infinite rate.
func hasLimit(r *ratelimiter.Result, err error) bool {
	return enforce.Decided(err) && r.Per != 0 && r.Limit != math.MaxInt
}

// Status is 200, 429, or what [StatusOfFailure] says.
func (a *Answer) Status() int {
	if a.Allowed() {
		return http.StatusOK
	}
	return cmp.Or(StatusOfFailure(a.Err), http.StatusTooManyRequests)
}

// StatusOfFailure is the status of a request on which no limit decided, or else 0.
func StatusOfFailure(err error) int {
	switch {
	case enforce.Decided(err):
		return 0
	case errors.Is(err, ErrAmbiguous):
		return http.StatusBadRequest
	}
	return http.StatusServiceUnavailable
}

// FailureText is the body that goes with a [StatusOfFailure].
func FailureText(status int) string {
	if status == http.StatusBadRequest {
		return "Bad Request: its path or key can be read in too many ways\n"
	}
	return "Service Unavailable\n"
}

// RetryAfter is the value of that header, in seconds. It is 0, and there is no
// such header, unless this is a refusal that waiting can mend.
func (a *Answer) RetryAfter() int64 {
	if a.Result.Allowed || a.Err != nil || a.Result.RetryAfter == algorithms.Never {
		return 0
	}
	return max(Seconds(a.Result.RetryAfter), 1)
}

// Seconds rounds up, so that whoever waits that long is not early.
func Seconds(d time.Duration) int64 {
	s := int64(d / time.Second)
	if d%time.Second > 0 {
		s++
	}
	return s
}

// PlainText is the content type of a refusal, unless the user chose another.
const PlainText = "text/plain; charset=utf-8"

// Refuse writes a plain refusal, but for the limit headers. message is the body of a 429; "" means its name.
func Refuse(w http.ResponseWriter, r *http.Request, a *Answer, message string) {
	DiscardBody(w, r)
	status := a.Status()
	if status != http.StatusTooManyRequests {
		message = strings.TrimSpace(FailureText(status))
	}
	http.Error(w, cmp.Or(message, http.StatusText(status)), status)
}
