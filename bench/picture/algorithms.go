package picture

import (
	"fmt"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
)

// traffic is a call, a burst across the end of the window that it opens, a pause, and steady overload.
func traffic() []time.Duration {
	calls := []time.Duration{500 * time.Millisecond}
	for at := 8500 * time.Millisecond; at < 14*time.Second; at += 200 * time.Millisecond {
		calls = append(calls, at)
	}
	for at := 32 * time.Second; at < time.Minute; at += 400 * time.Millisecond {
		calls = append(calls, at)
	}
	return calls
}

// Algorithms draws what each algorithm admits of the same traffic.
func Algorithms() string {
	const epoch = 1_800_000_000e9 // the start of a window
	q, calls := algorithms.Quota{Limit: 10, Per: 10 * time.Second}, traffic()
	x := func(at time.Duration) float64 { return 20 + at.Seconds()*(width-40)/60 }

	var c canvas
	c.text(20, 22, bold, fmt.Sprintf("The same %d calls under a limit of %d in %v. Tall marks were allowed, short ones denied.", len(calls), q.Limit, q.Per))
	y := 30.0
	for _, a := range []algorithms.Algorithm{algorithms.TokenBucket{}, algorithms.FixedWindow{}, algorithms.SlidingWindowCounter{}, algorithms.SlidingWindowLog{}} {
		y += 62
		var s algorithms.State
		var allowed []time.Duration
		most, oldest := 0, 0
		for _, at := range calls {
			next, v := a.Decide(s, q, algorithms.Request{Now: epoch + int64(at), Cost: 1})
			if v.RetryAfter > 0 {
				c.box(x(at), y-8, 1.6, 8, orange)
				continue
			}
			c.box(x(at), y-26, 1.6, 26, blue)
			s, s.At, allowed = next, epoch+int64(at), append(allowed, at)
			for at-allowed[oldest] >= q.Per {
				oldest++
			}
			most = max(most, len(allowed)-oldest)
		}
		c.box(x(0), y, x(time.Minute)-x(0), 1, grey)
		c.text(x(0), y-33, bold, strings.ReplaceAll(a.Name(), "-", " "))
		c.text(x(time.Minute), y-33, rightAligned, fmt.Sprintf("%d allowed, at most %d in any %v", len(allowed), most, q.Per))
	}
	for at := time.Duration(0); at <= time.Minute; at += q.Per {
		c.text(x(at), y+20, centred, fmt.Sprint(at.Seconds(), "s"))
	}
	return c.svg(y + 32)
}
