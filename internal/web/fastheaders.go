package web

import (
	"math"
	"net/http"
	"strconv"
	"sync"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

// SetFast is a short cut for [Style.Set] in the usual case: a result that came
// without an error, in the Standard style, from the only
// limiter on the route. Otherwise it does nothing and reports false.
func (s *Style) SetFast(h http.Header, r *ratelimiter.Result) bool {
	if s.Families != Standard || r.Per == 0 || r.Limit == math.MaxInt || max(r.ResetAfter, r.RetryAfter) == algorithms.Never ||
		len(h) > 0 && h[names[standardRemaining]] != nil {
		return false
	}
	count := 3
	if !r.Allowed {
		count = 4
	}
	values := make([]string, count)
	numbers := smallNumbers()
	values[0], values[1], values[2] = numbers.text(int64(r.Limit)), numbers.text(int64(r.Remaining)), numbers.text(Seconds(r.ResetAfter))
	h[names[standardLimit]], h[names[standardRemaining]], h[names[standardReset]] = values[0:1:1], values[1:2:2], values[2:3:3]
	if !r.Allowed {
		values[3] = numbers.text(max(Seconds(r.RetryAfter), 1))
		h[names[retryAfter]] = values[3:4:4]
	}
	return true
}

const maxSmall, smallWidth = 10_000, 5

// numerals holds every number up to maxSmall, each padded to smallWidth.
type numerals string

var smallNumbers = sync.OnceValue(func() numerals {
	var text []byte
	for n := range maxSmall + 1 {
		text = append(text, strconv.Itoa(10*maxSmall + n)[1:]...)
	}
	return numerals(text)
})

func (all numerals) text(n int64) string {
	if n > maxSmall {
		return strconv.FormatInt(n, 10)
	}
	end, digits := (n+1)*smallWidth, int64(1)
	for bound := int64(10); n >= bound; bound *= 10 {
		digits++
	}
	return string(all[end-digits : end])
}
