package httplimit_test

import (
	"context"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/httplimit"
)

func TestKeys(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("GET /users/{id}", ok)
	mux.Handle("/orders/", ok)
	token := func(value string) edit { return header("X-API-Key", value) }
	pair := func(a, b string) edit { return all(header("A", a), header("B", b)) }

	// The first request spends the allowance, which the same share and the others do not.
	for name, c := range map[string]struct {
		key          httplimit.KeyFunc
		same, others []edit
	}{
		"Global":        {httplimit.Global, []edit{forwardedFor("1.1.1.1"), all(forwardedFor("2.2.2.2"), target("/x"))}, nil},
		"Method":        {httplimit.Method, []edit{method("GET"), method("HEAD"), method("get")}, []edit{method("POST")}},
		"Host":          {httplimit.Host, []edit{host("a.test"), host("A.test:80"), host("a.test.")}, []edit{host("b.test")}},
		"Host header":   {httplimit.Header("host"), []edit{host("a.test"), host("A.test")}, []edit{host("b.test")}},
		"Header":        {httplimit.Header("x-api-key"), []edit{token("a"), header("X-API-Key", "a", "decoy")}, []edit{token("A")}},
		"BasicAuthUser": {httplimit.BasicAuthUser, []edit{user("ann"), user("ann")}, []edit{user("bob")}},
		"Pattern":       {httplimit.Pattern(mux), []edit{target("/users/1"), target("/users/2"), all(target("/users/3"), method("HEAD"))}, []edit{target("/orders/1")}},
		"no Pattern":    {httplimit.Pattern(mux), []edit{target("/a"), target("/b")}, []edit{all(target("/a"), forwardedFor("1.1.1.1"))}},
		"Path": {httplimit.Path,
			[]edit{target("/login"), target("/LOGIN"), target("/login/"), target("/%6cogin"), target("/a/..//login"), target("/login?x")},
			[]edit{target("/logins"), target("/")}},
		"Combine": {httplimit.Combine(httplimit.Header("A"), httplimit.Header("B")),
			[]edit{pair("aa", "b"), pair("aa", "b")},
			[]edit{pair("a", "ab"), pair("a:", "b"), pair("a", ":b"), pair("a,1:b", "c"), pair("a", "b,1:c")}},
		"a part is missing": {httplimit.Combine(httplimit.Path, httplimit.Header("A")), []edit{target("/a"), target("/b")}, []edit{header("A", "a")}},
		"the key is missing": {httplimit.Header("X-API-Key"),
			[]edit{forwardedFor("1.1.1.1"), all(forwardedFor("1.1.1.1"), token(""))},
			[]edit{forwardedFor("2.2.2.2"), token("1.1.1.1"), token("~1.1.1.1"), token("~~1.1.1.1")}},
	} {
		t.Run(name, func(t *testing.T) {
			s := limited(t, 1, httplimit.Options{Key: c.key, Client: behindProxy})
			assert.Equal(t, 200, s.send(c.same[0]).status)
			for i, edit := range c.same[1:] {
				assert.Equal(t, 429, s.send(edit).status, "same[%d]", i+1)
			}
			for i, edit := range c.others {
				assert.Equal(t, 200, s.send(edit).status, "others[%d]", i)
			}
		})
	}
}

func TestPatternInsideARoute(t *testing.T) {
	m := httplimit.New(perMinute(t, 1), httplimit.Options{Key: httplimit.Pattern(nil)})
	mux := http.NewServeMux()
	mux.Handle("/a/{id}", m.Handler(ok))
	mux.Handle("/b/{id}", m.Handler(ok))
	assert.Equal(t, []int{200, 429, 200}, serve(t, mux).statuses(target("/a/1"), target("/a/2"), target("/b/1")))
}

func TestContextValue(t *testing.T) {
	type userKey struct{}
	type name string
	for value, want := range map[any]string{
		"ann": "ann", name("bob"): "bob", -7: "-7", uint8(7): "7", netip.IPv6Loopback(): "::1",
		nil: "", new("ann"): "", struct{ visits int }{1}: "", (*url.URL)(nil): "",
	} {
		r := request().WithContext(context.WithValue(t.Context(), userKey{}, value))
		assert.Equal(t, want, httplimit.ContextValue(userKey{})(r), "%#v", value)
	}
}

func TestAKeyCanBeBlockedThroughTheLimiter(t *testing.T) {
	limiter := perMinute(t, 5)
	h := httplimit.New(limiter, httplimit.Options{Key: httplimit.Combine(httplimit.ClientIP(), httplimit.Path)}).Handler(ok)
	assert.NoError(t, limiter.GetOrAdd(httplimit.Join("203.0.113.7", "/")).Block(t.Context(), 1<<50))
	assert.Equal(t, 429, record(h, peer("203.0.113.7:1")).status)
	assert.Equal(t, 200, record(h, peer("203.0.113.8:1")).status)
}

func TestEveryLineOfARepeatedHeaderIsCharged(t *testing.T) {
	token := httplimit.Header("X-Token")
	s := limited(t, 1, httplimit.Options{
		Key: func(r *http.Request) string { return strings.ToLower(token(r)) },
		Quota: func(r *http.Request) algorithms.Quota {
			if r.Header.Get("X-Token") == "banned" {
				return algorithms.Quota{Per: time.Minute}
			}
			return algorithms.Quota{}
		},
	})
	many := strings.Split("abcdefghijklmnopq", "")
	assert.Equal(t, []int{200, 429, 429, 400, 200}, s.statuses(
		header("X-Token", "x", "", "Ann", "ann", "y"), header("X-Token", "ann"), header("X-Token", "z", "banned"),
		header("X-Token", many...), header("X-Token", many[1:]...)))
}

func TestAKeyFunctionOfOnesOwnIsLeftToReadItsHeader(t *testing.T) {
	s := limited(t, 1, httplimit.Options{Key: func(r *http.Request) string { return r.Header.Get("X-Own") }})
	httplimit.Header("X-Own")
	assert.Equal(t, []int{200, 200, 429}, s.statuses(header("X-Own", "a", "b"), header("X-Own", "b"), header("X-Own", "a")))
}
