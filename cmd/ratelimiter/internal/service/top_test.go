package service_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/top"
	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

func topOf(t *testing.T, s *servicetest.Service) []top.Rule {
	t.Helper()
	reply := ask(t, "GET", s.Admin+"/v1/top", "")
	require.Equal(t, http.StatusOK, reply.Status, reply.Body)
	assert.NotContains(t, reply.Body, "s3cret")
	var report top.Report
	require.NoError(t, json.Unmarshal([]byte(reply.Body), &report))
	return report.Rules
}

func resetFields(key top.Key) string {
	return fmt.Sprintf(`"rule": %q, "id": %q`, key.Reset.Rule, key.Reset.ID)
}

func TestEveryKindOfKeyInTopCanBeReset(t *testing.T) {
	const fingerprint, v4 = `^sha256:[0-9a-f]{8}$`, "; X-Forwarded-For: 192.0.2.7"
	backend := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer backend.Close()
	for _, c := range []struct{ key, request, label string }{
		{`"ip"`, "GET /a" + v4, `^192.0.2.7$`},
		{`"ip"`, "GET /a; X-Forwarded-For: 2001:db8::1", `^2001:db8::/64$`},
		{`"bearer"`, "GET /a" + v4, `^192.0.2.7$`},
		{`["ip", "path:page"]`, "GET /a" + v4, `^192.0.2.7, a$`},
		{`"global"`, "GET /a", `^all callers$`},
		{`"bearer"`, "OPTIONS /a; Origin: https://shop.example; Access-Control-Request-Method: GET" + v4, `^192.0.2.7 \(preflights\)$`},
		{`"bearer"`, "GET /a; Authorization: Bearer s3cret", fingerprint},
		{`"cookie:id"`, "GET /a; Cookie: id=s3cret", fingerprint},
		{`"query:id"`, "GET /a?id=s3cret", fingerprint},
		{`"header:X-Api-Key"`, "GET /a; X-Api-Key: s3cret", fingerprint},
		{`"header:X-Api-Key"`, "GET /a; X-Api-Key: " + strings.Repeat("s3cret", 10_000), fingerprint},
	} {
		file := with(`"trustedProxies": ["127.0.0.1"]`, routes(`"route": "/{page}", "limit": 1, "key": `+c.key))
		s := start(t, file, "-upstream", backend.URL, "-storage", "memory")
		expect(t, s.URL, "200 "+c.request, "429 "+c.request, "429 "+c.request)
		key := topOf(t, s)[0].Refused[0]
		assert.Regexp(t, c.label, key.Key)
		assert.EqualValues(t, 2, key.Refusals)

		succeed(t, s, "reset", resetFields(key))
		assert.Empty(t, topOf(t, s))
		expect(t, s.URL, "200 "+c.request)
	}
}

func TestTopHearsOfTheAPIAndOfShadows(t *testing.T) {
	s := start(t, routes(`"name": "a", "route": "/a", "limit": 1`, `"name": "s", "route": "/s", "limit": 0, "shadow": true`))
	assert.JSONEq(t, `{"rules": []}`, ask(t, "GET", s.Admin+"/v1/top", "").Body)
	succeed(t, s, "take", `"rule": "a", "key": "alice"`)
	succeed(t, s, "take", `"rule": "a", "key": "alice"`)
	succeed(t, s, "block", `"rule": "a", "key": "bob", "duration": "15m"`)
	expect(t, s.URL, "200 GET /s"+bob)

	rules := topOf(t, s)
	require.Len(t, rules, 2)
	assert.Equal(t, "alice", rules[0].Refused[0].Key)
	assert.Equal(t, "bob", rules[0].Blocked[0].Key)
	assert.WithinDuration(t, time.Now().Add(15*time.Minute), rules[0].Blocked[0].Until, time.Minute)
	assert.True(t, rules[1].Shadow)

	id := `"id": "` + rules[0].Refused[0].Reset.ID + `"`
	for fields, status := range map[string]int{
		`"rule": "a", "id": "0123"`: 404, `"rule": "s", ` + id: 404, id: 400, `"rule": "a", "key": "bob", ` + id: 400,
	} {
		reply := call(t, s, "reset", fields)
		assert.Equal(t, status, reply.Status, fields)
		assert.Contains(t, reply.Body, "/v1/top")
	}
	succeed(t, s, "reset", `"rule": "a", "key": "bob"`)
	assert.Empty(t, topOf(t, s)[0].Blocked)
}

func TestTopAcrossReloads(t *testing.T) {
	const gone = `"name": "gone", "route": "/a", "limit": 0`
	s := start(t, routes(`"name": "kept", "route": "/a", "limit": 0, "key": "header:X-Api-Key"`, gone))
	expect(t, s.URL, "429 GET /a; X-Api-Key: s3cret"+alice)
	before := topOf(t, s)
	require.Len(t, before, 2)

	const kept = `"name": "kept", "route": "/a", "limit": 5, "key": "header:X-Tenant"`
	s.Replace(routes(kept))
	s.Await("reloaded")
	assert.Equal(t, before[1:], topOf(t, s))
	assert.Equal(t, http.StatusNotFound, call(t, s, "reset", resetFields(before[0].Refused[0])).Status)
	s.Replace(routes(kept, gone))
	s.Await("(?s)reloaded.*reloaded")
	assert.Len(t, topOf(t, s), 1)
}

func TestTopLearnsOfAnotherInstancesBlock(t *testing.T) {
	flags := []string{"-storage", "redis://" + testserver.Redis(t).Addr, "-storage-timeout", "10s"}
	s, other := start(t, oneRule, flags...), start(t, oneRule, flags...)
	expect(t, other.URL, "200 GET /a"+alice)
	succeed(t, other, "block", `"rule": "a", "key": "alice", "duration": "10m"`)
	expect(t, s.URL, "429 GET /a"+alice)
	assert.WithinDuration(t, time.Now().Add(10*time.Minute), topOf(t, s)[0].Blocked[0].Until, time.Minute, "the allowance takes an hour")

	succeed(t, other, "reset", `"rule": "a", "key": "alice"`)
	assert.True(t, servicetest.Eventually(func() bool { return len(topOf(t, s)[0].Blocked) == 0 }))
}
