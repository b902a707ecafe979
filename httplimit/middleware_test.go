package httplimit_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/httplimit"
	"github.com/ratelimiter/ratelimiter/storage"
)

func costHeader(r *http.Request) int {
	n, _ := strconv.Atoi(r.Header.Get("Cost"))
	return n
}

func cost(n int) edit { return header("Cost", strconv.Itoa(n)) }

func TestCost(t *testing.T) {
	s := limited(t, 10, httplimit.Options{Cost: costHeader})
	assert.Equal(t, []int{200, 429, 200, 200, 503, 429}, s.statuses(cost(7), cost(4), cost(3), cost(0), cost(-1), cost(1)))

	never := s.send(cost(11))
	assert.Equal(t, 429, never.status)
	assert.NotContains(t, never.header, "Retry-After")
	assert.Equal(t, "10", never.header.Get("RateLimit-Limit"))
}

func TestQuota(t *testing.T) {
	plans := map[string]algorithms.Quota{"ann": {Limit: 2, Per: time.Hour}, "typo": {Limit: 2}}
	s := limited(t, 1, httplimit.Options{
		Key:   httplimit.BasicAuthUser,
		Quota: func(r *http.Request) algorithms.Quota { return plans[httplimit.BasicAuthUser(r)] },
	})
	assert.Equal(t, []int{200, 200, 429, 200, 429}, s.statuses(user("ann"), user("ann"), user("ann"), user("bob"), user("bob")))
	assert.Contains(t, logged(func() { assert.Equal(t, 503, record(s.Config.Handler, user("typo")).status) }), "positive duration")
}

func TestSeveralLimitsAreAllOrNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var refusedBy []string
		h := httplimit.New(perMinute(t, 2), httplimit.Options{
			Name: "user", Key: httplimit.BasicAuthUser,
			Also: []httplimit.Limit{{
				Name: "site", Limiter: window(t, 3, time.Hour), Key: httplimit.Global,
				Skip: func(r *http.Request) bool { return r.Method == http.MethodOptions },
			}},
			OnRefused: func(_ *http.Request, d httplimit.Decision) { refusedBy = append(refusedBy, d.Name+" "+d.Key) },
		}).Handler(ok)

		assert.Equal(t, standard(2, 1, 60), limitHeaders(record(h, user("ann"))))
		assert.Equal(t, []int{200, 429}, []int{record(h, user("ann")).status, record(h, user("ann")).status})
		assert.Equal(t, standard(3, 0, 3600), limitHeaders(record(h, user("bob"))), "ann's refusal cost the site nothing")
		assert.Equal(t, "3600", record(h, user("bob")).header.Get("Retry-After"))
		assert.Equal(t, "3600", record(h, user("ann")).header.Get("Retry-After"), "the longer of two waits")
		assert.Equal(t, standard(2, 0, 60), limitHeaders(record(h, user("bob"), method("OPTIONS"))), "bob's refusal cost him nothing")
		assert.Equal(t, []string{"user ann", "site global", "site global"}, refusedBy)
	})
}

func TestRefusal(t *testing.T) {
	plain := limited(t, 0, httplimit.Options{}).send()
	assert.Equal(t, "Too Many Requests\n", plain.body)
	assert.Equal(t, "text/plain; charset=utf-8", plain.header.Get("Content-Type"))

	custom := limited(t, 0, httplimit.Options{Status: 403, Message: `{"error":"slow down"}`, ContentType: "application/json"}).send()
	assert.Equal(t, 403, custom.status)
	assert.JSONEq(t, `{"error":"slow down"}`, custom.body)
	assert.Equal(t, "application/json", custom.header.Get("Content-Type"))
}

func TestOwnRefusal(t *testing.T) {
	for _, c := range []struct {
		write  func(http.ResponseWriter)
		status int
		body   string
	}{
		{func(w http.ResponseWriter) { http.Error(w, "tea", http.StatusTeapot) }, 418, "tea\n"},
		{func(w http.ResponseWriter) { _, _ = io.WriteString(w, "no status") }, 429, "no status"},
		{func(http.ResponseWriter) {}, 429, ""},
	} {
		s := limited(t, 1, httplimit.Options{Refuse: func(w http.ResponseWriter, _ *http.Request, _ httplimit.Decision) { c.write(w) }})
		assert.Equal(t, "ok", s.send().body)
		got := s.send()
		assert.Equal(t, c.status, got.status)
		assert.Equal(t, c.body, got.body)
		assert.NotEmpty(t, got.header.Get("Retry-After"))
	}
}

// down is a storage that cannot be reached.
type down struct{ storage.Storage }

func (down) Load(context.Context, string) (storage.Record, error) {
	return storage.Record{}, errors.New("connection refused")
}

func (down) Store(context.Context, string, storage.Record, []byte, time.Duration) (bool, error) {
	return false, errors.New("connection refused")
}

func failing(t *testing.T, policy ratelimiter.FailurePolicy) *ratelimiter.BucketLimiter {
	return limiterOf(t, algorithms.NewFixedWindow(1, time.Hour), ratelimiter.Options{Storage: down{}, Name: "failing", OnFailure: policy, Timeout: time.Minute, OnError: func(error) {}})
}

func TestOutage(t *testing.T) {
	for policy, want := range map[ratelimiter.FailurePolicy][]int{
		ratelimiter.FailLocal: {200, 429}, ratelimiter.FailOpen: {200, 200}, ratelimiter.FailClosed: {503, 503},
	} {
		alone := httplimit.New(failing(t, policy), httplimit.Options{})
		assert.Equal(t, want, serve(t, alone.Handler(ok)).statuses(nil, nil))
		second := httplimit.New(perMinute(t, 9), httplimit.Options{MaxWait: time.Second, Also: []httplimit.Limit{{Limiter: failing(t, policy)}}})
		assert.Equal(t, want, serve(t, second.Handler(ok)).statuses(nil, nil))
	}

	got := record(httplimit.New(failing(t, ratelimiter.FailClosed), httplimit.Options{Status: 403, Message: "your fault"}).Handler(ok))
	assert.Equal(t, 503, got.status)
	assert.Equal(t, "Service Unavailable\n", got.body)
	assert.Empty(t, limitHeaders(got))
}

func TestNoDecisionNeverPasses(t *testing.T) {
	limiter := perMinute(t, 1)
	m := httplimit.New(limiter, httplimit.Options{})
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	assert.Empty(t, logged(func() { assert.False(t, m.Check(request().WithContext(gone)).Allowed) }))

	require.NoError(t, limiter.Close())
	assert.Contains(t, logged(func() { assert.Equal(t, 503, record(m.Handler(ok)).status) }), "closed")
}

func TestShadow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var waived []httplimit.Decision
		opts := httplimit.Options{Shadow: true, MaxWait: time.Hour, OnRefused: func(_ *http.Request, d httplimit.Decision) { waived = append(waived, d) }}
		h, start := httplimit.New(perMinute(t, 1), opts).Handler(ok), time.Now()
		for range 3 {
			got := record(h)
			assert.Equal(t, "ok", got.body)
			assert.Empty(t, limitHeaders(got))
		}
		assert.Zero(t, time.Since(start))
		require.Len(t, waived, 2)
		assert.Equal(t, time.Minute, waived[0].Result.RetryAfter)
		assert.Equal(t, 200, record(httplimit.New(failing(t, ratelimiter.FailClosed), opts).Handler(ok)).status)

		h = httplimit.New(perMinute(t, 0), httplimit.Options{Shadow: true, Key: httplimit.BasicAuthUser}).Handler(ok)
		log := logged(func() { record(h, user("secret")); record(h, user("secret")) })
		assert.Equal(t, 1, strings.Count(log, "would have refused"))
		assert.NotContains(t, log, "secret")
	})
}

// once is a hand-written template.
type once struct{ spent bool }

func (o *once) Allow() (allowed bool)    { allowed, o.spent = !o.spent, true; return allowed }
func (*once) Clone() ratelimiter.Limiter { return new(once) }

func TestCloner(t *testing.T) {
	h := httplimit.New(limiterOf(t, new(once), ratelimiter.Options{}), httplimit.Options{}).Handler(ok)
	assert.Empty(t, limitHeaders(record(h)))
	refusal := record(h)
	assert.Equal(t, 429, refusal.status)
	assert.Equal(t, http.Header{"Retry-After": {"1"}}, limitHeaders(refusal))
}

func TestThePieces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, r := httplimit.New(perMinute(t, 1), httplimit.Options{Count: failedLogin}), request()
		d, h := m.Check(r), http.Header{}
		m.SetHeaders(h, r, d)
		assert.Equal(t, standard(1, 0, 60), h)
		m.Settle(r, d, http.StatusOK)

		w := httptest.NewRecorder()
		d = m.Admit(w, r)
		assert.True(t, d.Allowed)
		assert.Empty(t, w.Body.String())
		m.Settle(r, d, http.StatusUnauthorized)

		d = m.Admit(w, r)
		assert.Equal(t, []int{429, 429}, []int{d.Status, w.Code})
		m.Settle(r, d, d.Status)
		assert.False(t, m.Check(r).Allowed, "a refusal has nothing to refund")
	})
}

func TestMistakesPanicAtOnce(t *testing.T) {
	l, cloner := perMinute(t, 1), limiterOf(t, new(once), ratelimiter.Options{})
	with := func(opts httplimit.Options) func() { return func() { httplimit.New(l, opts) } }
	client := func(c httplimit.Client) func() { return with(httplimit.Options{Client: c}) }
	for want, mistake := range map[string]func(){
		"limiter must not be nil":                          func() { httplimit.New(nil, httplimit.Options{}) },
		`limit 2 ("default"): the limiter must not be nil`: with(httplimit.Options{Also: []httplimit.Limit{{}}}),
		"its Limiter is already in use":                    with(httplimit.Options{Also: []httplimit.Limit{{Limiter: l}}}),
		"a Cloner template cannot":                         func() { httplimit.New(cloner, httplimit.Options{Count: failedLogin}) },
		"would limit nothing":                              with(httplimit.Options{Methods: httplimit.NewList()}),
		`"GET,POST" is not a valid`:                        with(httplimit.Options{Methods: httplimit.NewList("GET,POST")}),
		"would switch limiting off":                        with(httplimit.Options{Exempt: ranges("0.0.0.0/0")}),
		"Exempt[0]":                                        with(httplimit.Options{Exempt: []netip.Prefix{{}}}),
		"must not be negative":                             with(httplimit.Options{MaxWait: -1}),
		"MaxWaiting needs MaxWait":                         with(httplimit.Options{MaxWaiting: 1}),
		"got 42":                                           with(httplimit.Options{Status: 42}),
		"must be NoHeaders":                                with(httplimit.Options{Headers: httplimit.NoHeaders | httplimit.IETF}),
		"needs Trusted":                                    client(httplimit.Client{Header: "X-Real-IP"}),
		"IPv6Bits":                                         client(httplimit.Client{IPv6Bits: 129}),
		"got -1":                                           client(httplimit.Client{Trusted: behindProxy.Trusted, Position: -1}),
		"Forwarded does not":                               client(httplimit.Client{Trusted: behindProxy.Trusted, Header: "forwarded"}),
		`"X-Real-IP " is not`:                              client(httplimit.Client{Trusted: behindProxy.Trusted, Header: "X-Real-IP "}),
		"Trusted[0]":                                       func() { httplimit.ClientIP(netip.Prefix{}) },
		`"X-Key:" is not a valid`:                          func() { httplimit.Header("X-Key:") },
		"at least one key function":                        func() { httplimit.Combine() },
	} {
		t.Run(want, func(t *testing.T) {
			defer func() {
				err, _ := recover().(error)
				assert.ErrorContains(t, err, want)
			}()
			mistake()
		})
	}
}
