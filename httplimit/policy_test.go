package httplimit_test

import (
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/httplimit"
)

func TestOnlyTheLimitThatRefusedBlocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := httplimit.New(perMinute(t, 1), httplimit.Options{
			Block: time.Hour,
			Also:  []httplimit.Limit{{Limiter: perMinute(t, 2), Key: httplimit.Global, Block: 24 * time.Hour}},
		}).Handler(ok)
		assert.Equal(t, http.StatusOK, record(h).status)
		assert.Equal(t, "3600", record(h).header.Get("Retry-After"))
		assert.Equal(t, http.StatusOK, record(h, peer("203.0.113.1:1")).status)
		time.Sleep(59 * time.Minute)
		assert.Equal(t, "60", record(h).header.Get("Retry-After"))
		time.Sleep(time.Minute)
		assert.Equal(t, http.StatusOK, record(h).status)
	})
}

func TestAHeldRequestThatHangsUpIsNotBlocked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := httplimit.New(window(t, 1, time.Second), httplimit.Options{Block: time.Hour, MaxWait: 2 * time.Second}).Handler(ok)
		record(h)
		ctx, hangUp := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, hangUp)
		h.ServeHTTP(httptest.NewRecorder(), request().WithContext(ctx))
		assert.Equal(t, http.StatusOK, record(h).status)
	})
}

func TestOneLimitInShadow(t *testing.T) {
	var waived []string
	limit := httplimit.New(perMinute(t, 2), httplimit.Options{
		Headers: httplimit.IETF,
		Also:    []httplimit.Limit{{Name: "trial", Limiter: window(t, 1, time.Hour), Shadow: true}},
		OnRefused: func(_ *http.Request, d httplimit.Decision) {
			waived = append(waived, d.Name+" "+strconv.Itoa(d.Status))
		},
	})
	assert.NotContains(t, record(limit.Handler(ok)).header.Get("RateLimit"), "trial")
	d := limit.Check(request())
	trial, met := d.ResultOf("trial")
	assert.True(t, d.Allowed && met && !trial.Allowed)
	_, met = d.ResultOf("other")
	assert.False(t, met)
	assert.False(t, limit.Check(request()).Allowed)
	assert.Equal(t, []string{"trial 200", "default 429"}, waived)
}

func TestSetCost(t *testing.T) {
	for name, c := range map[string]struct {
		handler   http.HandlerFunc
		remaining int
	}{
		"untouched": {func(http.ResponseWriter, *http.Request) {}, 90},
		"after a stream": {func(w http.ResponseWriter, r *http.Request) {
			httplimit.SetCost(r, "tokens", 1)
			assert.NoError(t, http.NewResponseController(w).Flush())
			httplimit.SetCost(r, "tokens", 70)
		}, 30},
		"before a panic": {func(_ http.ResponseWriter, r *http.Request) {
			httplimit.SetCost(r, "tokens", 3)
			panic(http.ErrAbortHandler)
		}, 97},
		"after a hang-up": {func(_ http.ResponseWriter, r *http.Request) {
			ctx, cancel := context.WithCancel(r.Context())
			cancel()
			httplimit.SetCost(r.WithContext(ctx), "tokens", 0)
		}, 100},
		"negative, or of another limit": {func(_ http.ResponseWriter, r *http.Request) {
			httplimit.SetCost(r, "tokens", -1)
			httplimit.SetCost(r, "unknown", 50)
		}, 90},
	} {
		synctest.Test(t, func(t *testing.T) {
			tokens, requests := perMinute(t, 100), perMinute(t, 5)
			outer := httplimit.New(tokens, httplimit.Options{Name: "tokens", Key: httplimit.Global, Cost: func(*http.Request) int { return 10 }})
			inner := httplimit.New(requests, httplimit.Options{Name: "requests", Key: httplimit.Global})
			func() {
				defer func() { _ = recover() }()
				record(outer.Handler(inner.Handler(c.handler)))
			}()
			for limiter, want := range map[*ratelimiter.BucketLimiter]int{tokens: c.remaining, requests: 4} {
				r, err := limiter.GetOrAdd("global").Peek(t.Context())
				require.NoError(t, err)
				assert.Equal(t, want, r.Remaining, name)
			}
		})
	}
}

func TestSetCostAfterTheHandlerHasReturned(t *testing.T) {
	var served *http.Request
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(_ http.ResponseWriter, r *http.Request) { served = r })
	h, outer := httplimit.New(window(t, 10, time.Hour), httplimit.Options{Name: "jobs"}).Handler(mux), request()
	h.ServeHTTP(httptest.NewRecorder(), outer)
	assert.Equal(t, "GET /{$}", outer.Pattern, "middleware further out still sees the route")
	httplimit.SetCost(served, "jobs", 10)
	assert.Equal(t, http.StatusTooManyRequests, record(h).status)
}

func TestIETFHeadersListEveryPolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := httplimit.New(limiterOf(t, rate.NewLimiter(100, 1), ratelimiter.Options{}), httplimit.Options{
			Headers: httplimit.IETF,
			Key:     httplimit.Header("X-Key"),
			Also: []httplimit.Limit{
				{Limiter: limiterOf(t, rate.NewLimiter(3, 1), ratelimiter.Options{})},
				{Limiter: perMinute(t, 9), Name: `a "b"`},
				{Limiter: limiterOf(t, rate.NewLimiter(rate.Inf, 1), ratelimiter.Options{})},
			},
		}).Handler(ok)
		assert.Equal(t, `"default";q=100;w=1, "default-2";q=3;w=1, "a \"b\"";q=9;w=60`, record(h, header("X-Key", "a", "b")).header.Get("RateLimit-Policy"))
		assert.Equal(t, `"default";r=1;t=0, "default-2";r=0;t=1, "a \"b\"";r=8;t=60`, record(h, header("X-Key", "c")).header.Get("RateLimit"))
	})
}

func TestOwnHeaderNames(t *testing.T) {
	names := httplimit.HeaderNames{Limit: "x-quota", Remaining: "X-Left"}
	got := record(httplimit.New(perMinute(t, 9), httplimit.Options{HeaderNames: names}).Handler(ok)).header
	got.Del("Content-Type")
	assert.Equal(t, http.Header{"X-Quota": {"9"}, "X-Left": {"8"}}, got)
	assert.Panics(t, func() {
		httplimit.New(perMinute(t, 1), httplimit.Options{HeaderNames: httplimit.HeaderNames{Reset: "Retry-After"}})
	})
}

func TestNoSpellingGetsANewAllowance(t *testing.T) {
	auth, key := func(lines ...string) edit { return header("Authorization", lines...) }, func(lines ...string) edit { return header("X-Key", lines...) }
	hashed := func(r *http.Request) string {
		return fmt.Sprint(crc32.ChecksumIEEE([]byte(httplimit.Header("X-Key")(r))))
	}
	assert.Equal(t, []int{200, 429, 429}, limited(t, 1, httplimit.Options{Key: httplimit.Header("Authorization")}).statuses(auth("Bearer t"), auth("bearer t"), auth("BEARER  t more")))
	assert.Equal(t, []int{200, 429, 200, 200}, limited(t, 1, httplimit.Options{Key: httplimit.BasicAuthUser, BasicAuthUsers: httplimit.NewList("Sam")}).
		statuses(user("sam"), user("SAM"), user("other"), user("other")))
	for _, keyFunc := range []httplimit.KeyFunc{httplimit.Header("X-Key"), httplimit.Combine(httplimit.Path, httplimit.Header("X-Key")), hashed} {
		assert.Equal(t, []int{200, 429, 429, 200, 429}, limited(t, 1, httplimit.Options{Key: keyFunc}).
			statuses(key("k"), key("a", "k"), key("k", "b"), key("a", "b"), key("b")))
	}
	assert.Equal(t, []int{200, 429, 200}, limited(t, 1, httplimit.Options{Methods: httplimit.NewList("DELETE")}).
		statuses(method("DELETE"), all(method("POST"), header("X-HTTP-Method-Override", "delete")), method("POST")))
}

func TestANilListWatchesEveryValue(t *testing.T) {
	s := limited(t, 1, httplimit.Options{Key: httplimit.Header("X-Key"), HeaderValues: map[string]*httplimit.List{"X-Key": nil}})
	assert.Equal(t, []int{200, 429, 200, 200, 200}, s.statuses(header("X-Key", "a"), header("X-Key", "a"), header("X-Key", "b"), nil, nil))
}

func TestPreflightsHaveAnAllowanceOfTheirOwn(t *testing.T) {
	preflight := all(method("OPTIONS"), header("Origin", "https://shop.example"), header("Access-Control-Request-Method", "PUT"))
	assert.Equal(t, []int{200, 200, 200, 200, 429, 429}, limited(t, 2, httplimit.Options{}).statuses(preflight, method("PUT"), preflight, method("PUT"), preflight, method("PUT")))
}

func TestARefusalDoesNotWaitForTheBody(t *testing.T) {
	server := httptest.NewServer(httplimit.New(perMinute(t, 0), httplimit.Options{}).Handler(ok))
	defer server.Close()
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(10*time.Second)))
	_, err = io.WriteString(conn, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 10\r\n\r\n")
	require.NoError(t, err)
	start := make([]byte, len("HTTP/1.1 429"))
	_, err = io.ReadFull(conn, start)
	require.NoError(t, err)
	assert.Equal(t, "HTTP/1.1 429", string(start))
}

func TestAnUncountedStatusIsFreeWhateverItsCost(t *testing.T) {
	h := httplimit.New(window(t, 1, time.Hour), httplimit.Options{Name: "a", Cost: func(*http.Request) int { return 0 }, Count: failedLogin}).
		Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusInternalServerError)
			httplimit.SetCost(r, "a", 1)
		}))
	record(h)
	assert.Equal(t, "1", record(h).header.Get("RateLimit-Remaining"))
}

func TestAHandlerReadsItsDecision(t *testing.T) {
	tell := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d, ok := httplimit.DecisionOf(r)
		fmt.Fprint(w, ok, " ", d.Status, " ", d.Name, " ", d.Key, " ", d.Result.Allowed, " ", d.Result.Remaining)
	})
	h := httplimit.New(perMinute(t, 2), httplimit.Options{Name: "api", Shadow: true, OnRefused: func(*http.Request, httplimit.Decision) {}}).Handler(tell)
	for _, want := range []string{"true 1", "true 0", "false 0"} {
		assert.Equal(t, "true 200 api 192.0.2.1 "+want, record(h).body)
	}
	assert.Equal(t, "false 0   false 0", record(tell).body)
}

func TestARefusalInJSON(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := perMinute(t, 1)
		h := httplimit.New(limiter, httplimit.Options{JSON: true, Message: `say "please"`, OnRefused: func(*http.Request, httplimit.Decision) {}}).Handler(ok)
		record(h)
		refusal := record(h)
		assert.Equal(t, "application/json", refusal.header.Get("Content-Type"))
		assert.JSONEq(t, `{"error": "say \"please\"", "retryAfter": 60}`, refusal.body)
		limiter.Close()
		assert.JSONEq(t, `{"error": "Service Unavailable"}`, record(h).body)
	})
}

func TestAHigherPriorityIsServedFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		urgency := func(r *http.Request) int { return len(r.Header["Urgent"]) }
		h := httplimit.New(window(t, 1, time.Second), httplimit.Options{MaxWait: time.Minute, Priority: urgency}).Handler(ok)
		batch := make(chan map[outcome]int)
		go func() { batch <- together(h, 5) }()
		synctest.Wait()
		assert.Equal(t, outcome{200, time.Second}, timed(h, header("Urgent", "yes")))
		assert.Equal(t, 1, (<-batch)[outcome{200, 5 * time.Second}])
	})
}
