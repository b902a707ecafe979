package httplimit_test

import (
	"net/http"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimiter/ratelimiter/httplimit"
)

func TestWhichRequestsAreLimited(t *testing.T) {
	list := httplimit.NewList
	for name, c := range map[string]struct {
		opts             httplimit.Options
		limited, skipped []edit
	}{
		"GET":  {httplimit.Options{Methods: list("GET")}, []edit{method("GET"), method("HEAD"), method("get")}, []edit{method("POST")}},
		"post": {httplimit.Options{Methods: list("post", "Put")}, []edit{method("POST"), method("PUT")}, []edit{method("GET")}},
		"header values": {httplimit.Options{HeaderValues: map[string]*httplimit.List{"x-plan": list("free"), "Host": list("demo.test")}},
			[]edit{header("X-Plan", "free"), header("X-Plan", "paid", "free"), host("DEMO.test:80")}, []edit{header("X-Plan", "paid"), all()}},
		"users": {httplimit.Options{BasicAuthUsers: list("ann")}, []edit{user("ann")}, []edit{user("bob"), all()}},
		"users and methods": {httplimit.Options{BasicAuthUsers: list("ann"), Methods: list("POST")},
			[]edit{all(user("ann"), method("POST"))}, []edit{user("ann"), method("POST")}},
		"Skip": {httplimit.Options{Skip: func(r *http.Request) bool { return r.URL.Path == "/health" }}, []edit{all()}, []edit{target("/health")}},
		"Exempt": {httplimit.Options{Client: behindProxy, Exempt: ranges("203.0.113.0/24", "2001:db8::1/128")},
			[]edit{forwardedFor("203.0.113.7, 1.1.1.1"), forwardedFor("2001:db8::2")}, []edit{forwardedFor("203.0.113.7"), forwardedFor("2001:db8::1")}},
		"an exempt proxy does not exempt its clients": {httplimit.Options{Client: behindProxy, Exempt: behindProxy.Trusted},
			[]edit{forwardedFor("1.1.1.1"), forwardedFor("unknown"), header("X-Real-IP", "1.1.1.1")}, []edit{all(), forwardedFor("10.0.0.9")}},
		"nor does one that is not trusted": {httplimit.Options{Exempt: behindProxy.Trusted},
			[]edit{forwardedFor("1.1.1.1"), header("Forwarded", "for=1.1.1.1")}, []edit{all()}},
	} {
		t.Run(name, func(t *testing.T) {
			s := limited(t, 0, c.opts)
			for i, edit := range c.limited {
				assert.Equal(t, 429, s.send(edit).status, "limited[%d]", i)
			}
			for i, edit := range c.skipped {
				got := s.send(edit)
				assert.Equal(t, 200, got.status, "skipped[%d]", i)
				assert.Empty(t, limitHeaders(got), "skipped[%d]", i)
			}
		})
	}
}

func TestListsChangeWhileServing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var users httplimit.List
		methods := httplimit.NewList("GET")
		h := httplimit.New(perMinute(t, 0), httplimit.Options{BasicAuthUsers: &users, Methods: methods}).Handler(ok)
		status := func(edits ...edit) int { return record(h, user("ann"), all(edits...)).status }
		assert.Equal(t, 200, status())

		users.AddFor(time.Hour, "ann")
		methods.AddFor(time.Minute, "put")
		assert.Equal(t, 429, status(method("PUT")))
		time.Sleep(time.Hour - 1)
		assert.Equal(t, 200, status(method("PUT")))
		assert.Equal(t, 429, status())
		time.Sleep(time.Nanosecond)
		assert.Equal(t, 200, status())

		users.AddFor(time.Hour, "ann")
		users.Add("ann")
		time.Sleep(2 * time.Hour)
		assert.Equal(t, 429, status())
		users.Remove("ann")
		assert.Equal(t, 200, status())
	})
}

func TestListFromManyGoroutines(t *testing.T) {
	list := httplimit.NewList("stays")
	var wg sync.WaitGroup
	for g := range 4 {
		wg.Go(func() {
			for i := range 500 {
				value := strconv.Itoa(g*1000 + i)
				list.AddFor(time.Duration(i%2)*time.Hour, value)
				assert.Equal(t, i%2 == 1, list.Contains(value))
				list.Remove(value)
			}
		})
	}
	wg.Wait()
	assert.True(t, list.Contains("stays"))
}
