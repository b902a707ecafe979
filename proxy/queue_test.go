package proxy_test

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimiter/ratelimiter/proxy"
)

// unreached is the target of proxies that never open a socket.
var unreached = &url.URL{Scheme: "http", Host: "backend.test"}

// A visit is a request that a backend got.
type visit struct {
	uri string
	at  time.Duration
}

// A guestBook is a backend that records its visits. As a transport it stands in
// for sockets, under which virtual time cannot pass.
type guestBook struct {
	start  time.Time
	delay  time.Duration // of each reply by the transport
	mu     sync.Mutex
	visits []visit
}

func (b *guestBook) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.visits = append(b.visits, visit{r.URL.RequestURI(), time.Since(b.start)})
}

func (b *guestBook) RoundTrip(r *http.Request) (*http.Response, error) {
	b.ServeHTTP(nil, r)
	time.Sleep(b.delay)
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, r.Context().Err()
}

func (b *guestBook) read() []visit {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.visits
}

func virtualProxy(rate float64) (*proxy.RateLimitedSingleRP, *guestBook) {
	p, book := proxy.NewRateLimitedSingleRP(rate, unreached), &guestBook{start: time.Now()}
	p.Server.Transport = book
	return p, book
}

func call(ctx context.Context, h http.Handler, uri string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, uri, nil))
	return w
}

func TestBadArgumentsPanicByName(t *testing.T) {
	const single, multiple = "proxy.NewRateLimitedSingleRP", "proxy.NewRateLimitedMultipleRP"
	for _, rate := range []float64{0, -1, math.NaN()} {
		why := fmt.Sprintf(": rate must be above zero (math.Inf(1) means unlimited), got %v", rate)
		assert.PanicsWithError(t, single+why, func() { proxy.NewRateLimitedSingleRP(rate, unreached) })
		assert.PanicsWithError(t, multiple+why, func() { proxy.NewRateLimitedMultipleRP(rate, unreached) })
	}
	assert.PanicsWithError(t, single+": target must not be nil", func() { proxy.NewRateLimitedSingleRP(1, nil) })
	assert.PanicsWithError(t, multiple+`: targets[1] must be a URL like http://host:port, got "//a.test"`, func() {
		proxy.NewRateLimitedMultipleRP(1, unreached, &url.URL{Host: "a.test"})
	})
	assert.PanicsWithError(t, multiple+": targets[1] repeats the host backend.test:80, which is all that tells backends apart", func() {
		proxy.NewRateLimitedMultipleRP(1, unreached, &url.URL{Scheme: "http", Host: "backend.test:80", Path: "/v2"})
	})
}

// Each request comes just as an earlier one falls due, and must not take that turn.
func TestRequestsGoInOrderAndEvenlySpaced(t *testing.T) {
	for rate, gap := range map[float64]time.Duration{0.5: 2 * time.Second, 1000: time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			p, book := virtualProxy(rate)
			var want []visit
			var wg sync.WaitGroup
			for i := range 200 {
				uri := fmt.Sprint("/", i)
				want = append(want, visit{uri, time.Duration(i) * gap})
				wg.Go(func() {
					time.Sleep(max(time.Duration(i), time.Duration(i-5)*gap))
					assert.Equal(t, http.StatusOK, call(t.Context(), p, uri).Code)
				})
			}
			wg.Wait()
			assert.Equal(t, want, book.read())
		})
	}
}

func TestPastTheQueueIsRefusedAtOnce(t *testing.T) {
	for _, c := range []struct {
		rate       float64
		waiting    int
		retryAfter string
	}{
		{1.0 / 60, 0, "60"},
		{0.2, 6, "5"},
		{10, 300, "1"},
		{1000, 4096, "1"},
	} {
		synctest.Test(t, func(t *testing.T) {
			p, book := virtualProxy(c.rate)
			var wg sync.WaitGroup
			for range 1 + c.waiting {
				wg.Go(func() { assert.Equal(t, http.StatusOK, call(t.Context(), p, "/").Code, "rate %v", c.rate) })
			}
			synctest.Wait()
			refusal := call(t.Context(), p, "/")
			assert.Equal(t, http.StatusTooManyRequests, refusal.Code)
			assert.Equal(t, c.retryAfter, refusal.Header().Get("Retry-After"))
			assert.Zero(t, time.Since(book.start))
			wg.Wait()
			assert.Len(t, book.read(), 1+c.waiting)
			assert.LessOrEqual(t, time.Since(book.start), 30*time.Second)
		})
	}
}

func TestSlowRepliesTakeNoPlaceInTheQueueAndHaveNoDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, book := virtualProxy(0.1)
		book.delay = time.Hour
		var wg sync.WaitGroup
		for range 20 {
			wg.Go(func() { assert.Equal(t, http.StatusOK, call(t.Context(), p, "/").Code) })
			time.Sleep(9 * time.Second)
		}
		wg.Wait()
	})
}

// The bubble also fails the test if a wait leaves a goroutine behind.
func TestThoseWhoLeaveGiveUpTheirTurnAndPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, book := virtualProxy(0.1)
		call(t.Context(), p, "/first")
		impatient, cancel := context.WithCancel(t.Context())
		for range 3 {
			go func() {
				call(impatient, p, "/gone")
				assert.Equal(t, time.Second, time.Since(book.start))
			}()
		}
		time.Sleep(time.Second)
		cancel()
		synctest.Wait()
		call(t.Context(), p, "/second")
		assert.Equal(t, []visit{{"/first", 0}, {"/second", 10 * time.Second}}, book.read())
	})
}

func TestInfinityIsUnlimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, book := virtualProxy(math.Inf(1))
		for range 100 {
			assert.Equal(t, http.StatusOK, call(t.Context(), p, "/").Code)
		}
		assert.Zero(t, time.Since(book.start))
	})
}
