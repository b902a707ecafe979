package throttle_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"
)

// pipes is a listener without sockets, under which virtual time can pass.
type pipes struct {
	conns  chan net.Conn
	closed chan struct{}
	close  func()
}

func (p *pipes) Accept() (net.Conn, error) {
	select {
	case c := <-p.conns:
		return c, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p *pipes) Close() error   { p.close(); return nil }
func (p *pipes) Addr() net.Addr { return &net.TCPAddr{} }

// serveInMemory returns a transport to h. Each way takes 5 to 25 ms, so requests and responses overtake each other.
func serveInMemory(t *testing.T, h http.Handler) http.RoundTripper {
	p := &pipes{conns: make(chan net.Conn), closed: make(chan struct{})}
	p.close = sync.OnceFunc(func() { close(p.closed) })
	travel := func() { time.Sleep(5*time.Millisecond + rand.N(20*time.Millisecond)) }
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		travel()
		w.Header().Set("Date", time.Now().UTC().Format(http.TimeFormat))
		h.ServeHTTP(w, r)
		travel()
	})}
	go func() { _ = server.Serve(p) }()
	transport := &http.Transport{MaxIdleConnsPerHost: 64, DialContext: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		p.conns <- far
		return near, nil
	}}
	t.Cleanup(func() {
		transport.CloseIdleConnections()
		_ = server.Close()
		time.Sleep(time.Second) // for handlers whose callers have left
	})
	return transport
}

// A state is a server's limit just after a request.
type state struct {
	allowed          bool
	limit, remaining int
	reset            time.Duration
}

// A meter counts a request. These are written apart from package algorithms, as another's server would be.
type meter func(cost int) state

// fixedWindow has windows that are aligned to the clock, or else open at the first request.
func fixedWindow(limit int, per time.Duration, aligned bool) meter {
	var end time.Time
	used := 0
	return func(cost int) state {
		now := time.Now()
		if !now.Before(end) && cost == 0 { // a look opens no window
			return state{true, limit, limit, per}
		} else if !now.Before(end) {
			if used, end = 0, now.Add(per); aligned {
				end = end.Truncate(per)
			}
		}
		allowed := used+cost <= limit
		if allowed {
			used += cost
		}
		return state{allowed, limit, limit - used, end.Sub(now)}
	}
}

func steadyRefill(limit int, per time.Duration) meter {
	level, last := float64(limit), time.Now()
	rate := float64(limit) / per.Seconds()
	return func(cost int) state {
		now := time.Now()
		level, last = min(level+rate*now.Sub(last).Seconds(), float64(limit)), now
		allowed := level >= float64(cost)
		if allowed {
			level -= float64(cost)
		}
		return state{allowed, limit, int(level), time.Duration((float64(limit) - level) / rate * float64(time.Second))}
	}
}

// slidingLog gives as its reset the time when the oldest request stops counting.
func slidingLog(limit int, per time.Duration) meter {
	var log []time.Time
	return func(int) state {
		now := time.Now()
		for len(log) > 0 && now.Sub(log[0]) >= per {
			log = log[1:]
		}
		allowed := len(log) < limit
		if allowed {
			log = append(log, now)
		}
		return state{allowed, limit, limit - len(log), log[0].Add(per).Sub(now)}
	}
}

// A dialect gives an API's headers, as names and values in turn.
type dialect func(s state) []string

func (s state) delay() string { return strconv.Itoa(int(math.Ceil(s.reset.Seconds()))) }
func (s state) end() time.Time {
	return time.Now().Add(s.reset + time.Second - 1).Truncate(time.Second)
}
func (s state) unix() string { return strconv.FormatInt(s.end().Unix(), 10) }

func (s state) three(pattern, reset string, more ...string) []string {
	name := func(field string) string { return fmt.Sprintf(pattern, field) }
	return append(more, name("limit"), strconv.Itoa(s.limit), name("remaining"), strconv.Itoa(s.remaining), name("reset"), reset)
}

func gitHub(s state) []string {
	return s.three("x-ratelimit-%s", s.unix(), "x-ratelimit-used", strconv.Itoa(s.limit-s.remaining), "x-ratelimit-resource", "core")
}

func openAI(budget string) dialect {
	return func(s state) []string {
		return s.three("x-ratelimit-%s-"+budget, (s.reset + time.Millisecond).Truncate(time.Millisecond).String())
	}
}

func anthropic(budget string, roundedTo int) dialect {
	return func(s state) []string {
		s.remaining = (s.remaining + roundedTo/2) / roundedTo * roundedTo
		return s.three("anthropic-ratelimit-"+budget+"-%s", s.end().UTC().Format(time.RFC3339))
	}
}

func discord(s state) []string {
	return s.three("X-RateLimit-%s", fmt.Sprintf("%.3f", float64(time.Now().Add(s.reset).UnixMilli())/1000),
		"X-RateLimit-Reset-After", fmt.Sprintf("%.3f", s.reset.Seconds()+0.0005), "X-RateLimit-Bucket", "abcd1234")
}

func shopify(s state) []string {
	return []string{"X-Shopify-Shop-Api-Call-Limit", fmt.Sprintf("%d/%d", s.limit-s.remaining, s.limit)}
}

func twitter(s state) []string { return s.three("x-rate-limit-%s", s.unix()) }
func gitLab(s state) []string  { return s.three("RateLimit-%s", s.unix()) }
func draft6(s state) []string  { return s.three("RateLimit-%s", s.delay()) }

func unixMillis(s state) []string {
	return s.three("X-RateLimit-%s", strconv.FormatInt(time.Now().Add(s.reset).UnixMilli()+1, 10))
}

func reddit(s state) []string {
	return []string{"X-Ratelimit-Used", strconv.Itoa(s.limit - s.remaining), "X-Ratelimit-Remaining", fmt.Sprintf("%d.0", s.remaining), "X-Ratelimit-Reset", s.delay()}
}

func envoy(s state) []string {
	return append(s.three("X-RateLimit-%s", s.delay()), "X-RateLimit-Limit", fmt.Sprintf("%d, %[1]d;w=10", s.limit))
}

func draft7(s state) []string {
	return []string{"RateLimit", fmt.Sprintf("limit=%d, remaining=%d, reset=%s", s.limit, s.remaining, s.delay())}
}

func draft10(s state) []string {
	return []string{"RateLimit", fmt.Sprintf(`"a";r=%d;t=%s`, s.remaining, s.delay()), "RateLimit-Policy", fmt.Sprintf(`"a";q=%d;w=20`, s.limit)}
}

func draft12(s state) []string {
	return []string{"RateLimit", fmt.Sprintf(`a;a=%d;w=%s`, s.remaining, s.delay())}
}

// api charges each request its query, or 1 if it has none.
func api(count meter, speak dialect) http.Handler {
	var mu sync.Mutex
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		s := count(max(costInQuery(r), 1))
		for headers := speak(s); len(headers) > 0; headers = headers[2:] {
			w.Header().Set(headers[0], headers[1])
		}
		if !s.allowed {
			w.WriteHeader(http.StatusTooManyRequests)
		}
	})
}
