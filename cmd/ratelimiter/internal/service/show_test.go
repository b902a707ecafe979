package service_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/command"
	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/show"
	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

func showOf(t *testing.T, s *servicetest.Service, args ...string) (exit int, output string) {
	var out strings.Builder
	program := command.Command{Getenv: func(string) string { return "" }, Stdout: &out, Stderr: &out}
	return program.Run(t.Context(), append([]string{"show", "-admin", s.Admin}, args...)), out.String()
}

// usageOf returns a line for each row.
func usageOf(t *testing.T, s *servicetest.Service, args ...string) (rows []string) {
	exit, output := showOf(t, s, append(args, "-json")...)
	require.Zero(t, exit, output)
	var report show.Report
	require.NoError(t, json.Unmarshal([]byte(output), &report))
	for _, u := range report.Usage {
		rows = append(rows, strings.Join(strings.Fields(fmt.Sprint(u.Rule, " ", u.Plan, " ", u.Used, "/", u.Limit, " ", u.Per)), " "))
	}
	return rows
}

var shopRules = with(`"planFrom": "header:X-Plan", "trustedProxies": "127.0.0.1"`, routes(
	`"name": "api", "route": "/api", "key": "bearer", "limit": 1, "block": "2h", "plans": {"pro": {"limit": "5/day"}}`,
	`"name": "address", "route": "/*", "key": "ip", "limit": 100`,
	`"name": "site", "route": "/*", "key": "global", "limit": 1000`,
	`"name": "pair", "route": "/pair", "key": ["ip", "bearer"], "limit": 7`,
))

func TestShowTellsWhatAnotherInstanceHasCharged(t *testing.T) {
	flags := []string{"-storage", "redis://" + testserver.Redis(t).Addr, "-storage-timeout", "10s", "-upstream", serveHTTP(t, http.NotFoundHandler())}
	serving, asked := start(t, shopRules, flags...), start(t, shopRules, flags...)
	const client, free, pro = "; X-Forwarded-For: 2001:db8::1", "; Authorization: Bearer it's", "; Authorization: Bearer paid; X-Plan: pro"
	expect(t, serving.URL, "404 GET /api"+client+free, "429 GET /api"+client+free, "404 GET /api"+client+pro, "404 GET /api"+client, "404 GET /pair"+client+free)

	assert.Equal(t, []string{"api 1/1 1 hour", "site 4/1000 1 hour"}, usageOf(t, asked, "it's"))
	assert.Equal(t, []string{"api 0/1 1 hour", "api pro 1/5 1 day", "site 4/1000 1 hour"}, usageOf(t, asked, "paid"))
	assert.Equal(t, []string{"api pro 1/5 1 day", "site 4/1000 1 hour"}, usageOf(t, asked, "-plan=pro", "paid"))
	assert.Equal(t, []string{"api 1/1 1 hour", "address 4/100 1 hour", "site 4/1000 1 hour"}, usageOf(t, asked, "2001:db8::2"))
	assert.Contains(t, usageOf(t, asked, "2001:db8::1, it's"), "pair 1/7 1 hour")

	_, table := showOf(t, asked, "it's")
	row := regexp.MustCompile(`api \(with no plan\) +1 +1 per hour +(\S+ \S+ \S+) +(\S+ \S+ \S+) +is refused\n`).FindStringSubmatch(table)
	require.NotNil(t, row, table)
	until, err := time.ParseInLocation("2006-01-02 15:04:05 MST", row[2], time.Local)
	require.NoError(t, err)
	assert.WithinDuration(t, time.Now().Add(2*time.Hour), until, time.Minute)
	assert.Contains(t, table, "several parts")
	assert.NotContains(t, table, `{"rule":"site"}`, "that would reset everybody's usage")
	_, stranger := showOf(t, asked, "stranger")
	assert.Contains(t, stranger, "Nothing is stored")
	assert.Contains(t, table, `/v1/reset -H 'Content-Type: application/json' -d '{"rule":"api","key":"it'\''s"}'`)

	assert.JSONEq(t, `{"ok": true}`, call(t, asked, "reset", `"rule":"api","key":"it's"`).Body)
	asked.Await(`msg=reset rule=api key=sha256:[0-9a-f]{8}\n`)
	assert.True(t, servicetest.Eventually(func() bool { return ask(t, "GET", serving.URL+"/api", "", free[2:]).Status == http.StatusNotFound }))
}

func TestAKeyThatIsMistypedOrOnlyAFingerprint(t *testing.T) {
	s := start(t, routes(`"name": "a", "route": "/a", "key": "header:X-Api-Key", "limit": 1`))
	expect(t, s.URL, "200 GET /a; X-Api-Key: s3cret"+alice, "429 GET /a; X-Api-Key: s3cret"+alice)
	fingerprint := topOf(t, s)[0].Refused[0].Key

	reply := call(t, s, "reset", `"rule": "a", "key": "`+fingerprint+`"`)
	assert.Equal(t, http.StatusBadRequest, reply.Status)
	assert.Contains(t, reply.Body, "only the fingerprint")
	assert.Contains(t, call(t, s, "reset", `"rule": "a", "key": "secret"`).Body, "nothing was stored")

	for args, want := range map[string]struct {
		exit   int
		output string
	}{fingerprint: {1, "only the fingerprint"}, "secret": {0, "Nothing is stored"}, "": {2, "one key or address"}, "a b": {2, "one key or address"}} {
		exit, output := showOf(t, s, strings.Fields(args)...)
		assert.Equal(t, want.exit, exit, args)
		assert.Contains(t, output, want.output)
	}
}

func TestShowNamesTheLimitThatApplies(t *testing.T) {
	s := start(t, with(`"planFrom": "header:X-Plan"`, routes(
		`"name": "costly", "route": "/a", "limit": 10, "costs": {"GET": 4}`,
		`"name": "bucket", "route": "/b", "algorithm": "TokenBucket", "limit": 7, "burst": 3`,
		`"name": "tiers", "route": "/c", "limit": 1, "plans": {"pro": {"limit": 5}}, "overrides": {"acme": {"limit": 50}}`,
	)))
	expect(t, s.URL, "200 GET /a"+alice, "200 GET /a"+alice, "429 GET /a"+alice)
	for args, want := range map[string]string{
		"alice":           `costly +8 .* passes if it costs at most 2\n`,
		"bob":             `passes\nbucket +0 +7 per hour, burst 3 .*\ntiers \(with no plan\) +0 +1 per hour`,
		"-plan=pro alice": `tiers \(on the plan pro\) +0 +5 per hour`,
		"-plan=pro acme":  `tiers +0 +50 per hour`,
		"acme":            `tiers +0 +50 per hour`,
	} {
		_, table := showOf(t, s, strings.Fields(args)...)
		assert.Regexp(t, want, table, args)
	}
	exit, output := showOf(t, s, "-plan=por", "alice")
	assert.Equal(t, 1, exit)
	assert.Contains(t, output, `no rule has the plan "por"`)
}

func TestTheFingerprintOfAListIsThatOfItsJoinedValues(t *testing.T) {
	s := start(t, routes(`"route": "/a", "key": ["ip", "query:k"], "limit": 0`), "-upstream", serveHTTP(t, http.NotFoundHandler()))
	expect(t, s.URL, "429 GET /a?k=abc")
	assert.Equal(t, fmt.Sprintf("sha256:%.4x", sha256.Sum256([]byte("9:127.0.0.1,3:abc,"))), topOf(t, s)[0].Refused[0].Key)
}
