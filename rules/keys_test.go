package rules_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/rules"
)

func basic(user string) string {
	return "Authorization=Basic " + base64.StdEncoding.EncodeToString([]byte(user+":password"))
}

func TestSpellingsOfAKeyShareItsAllowance(t *testing.T) {
	for key, c := range map[string]struct{ same, other []string }{
		`"path:id"`: {
			[]string{"/u/ab/x", "/u/%61b/y", "/U/AB/", "/u/ab;v=1/x", "/u/z/../ab/x", "/u/ab/../z/x", "/u/ab%2Fx", "/u/ab%20/x", "/u/ab#z/x"},
			[]string{"/u/abc/x", "/u/x/ab"},
		},
		`"path:id", "ignoreCase": false`: {[]string{"/u/7", "/u/007", "/u/+7"}, []string{"/u/70", "/u/0", "/u/a", "/u/A"}},
		`"query:user"`: {
			[]string{"/u/1?user=a+b", "/u/1?user=a%20b", "/u/1?x=%&%75ser=%61+b+", "/u/1?user=1&user=a+b", "/u/1?user=a+b&user=2", "/u/1?x=1;user=a+b", "/u/1?user=a+b#3"},
			[]string{"/u/1?user=A+b", "/u/1?user=a%2Bb", "/u/1?xuser=a+b"},
		},
		`"query:user", "ignoreCase": true`: {[]string{"/u/1?user=sam", "/u/1?user=SAM", "/u/1?user=%C5%BFam"}, []string{"/u/1?user=sammy"}},
		`"cookie:id"`: {
			[]string{"/u/1; Cookie=id=ab", `/u/1; Cookie=id="ab"`, "/u/1; Cookie=x=1;id=%61b", "/u/1; Cookie=id=1;id=ab", "/u/1; Cookie=id=ab; Cookie=id=2"},
			[]string{"/u/1; Cookie=id=AB", "/u/1; Cookie=xid=ab"},
		},
		`"bearer"`: {
			[]string{"/u/1; Authorization=Bearer t", "/u/1; Authorization=bearer  t", "/u/1; Authorization=Bearer 1; Authorization=BEARER\tt"},
			[]string{"/u/1; Authorization=Bearer T", "/u/1; Authorization=Token t"},
		},
		`"header:Authorization"`: {[]string{"/u/1; Authorization=Bearer t", "/u/1; Authorization=bearer  t"}, []string{"/u/1; Authorization=Bearer T", "/u/1; Authorization=t"}},
		`"header:X-Key"`:         {[]string{"/u/1; X-Key=k", "/u/1; X-Key=1; X-Key=k", "/u/1; X-Key=k; X-Key=2", "/u/1; X-Key=; X-Key=k"}, []string{"/u/1; X-Key=K; X-Key=K"}},
		`"basic-auth"`: {
			[]string{"/u/1; " + basic("operator"), "/u/1; " + basic("Operator "), "/u/1; " + strings.TrimRight(basic("operator"), "=")},
			[]string{"/u/1; " + basic("operator2")},
		},
		`["ip", "query:user"]`: {
			[]string{"/u/1?user=a", "/u/1?user=1&user=a"},
			[]string{"/u/1?user=b", "/u/1?user=a; peer=203.0.113.9:1", "/u/1", "/u/1; peer=203.0.113.9:1"},
		},
	} {
		t.Run(key, func(t *testing.T) {
			_, h := start(t, routes(hourly+`"route": "/u/{id}/*", "limit": 1, "key": `+key), rules.Options{})
			expect(t, h, "200 GET "+c.same[0])
			for _, request := range c.same {
				expect(t, h, "429 GET "+request)
			}
			for _, request := range c.other {
				expect(t, h, "200 GET "+request, "429 GET "+request)
			}
		})
	}
}

func TestTooManyReadingsAreRefused(t *testing.T) {
	_, h := start(t, routes(hourly+`"route": "/a", "limit": 1, "key": "query:k"`, hourly+`"route": "/b", "limit": 1, "key": "query:k", "shadow": true`), rules.Options{})
	var decoys, paddings string
	for i := range 20 {
		decoys, paddings = decoys+fmt.Sprint("k=", i, "&"), paddings+"k=x"+strings.Repeat("+", i)+"&"
	}
	expect(t, h, "400 GET /a?"+decoys, "400 GET /a?"+paddings+"k=real", "200 GET /b?"+decoys, "400 GET /%"+strings.Repeat("25", 500), "200 GET /a?k=0")
}

func TestOverridesFollowTheKeysSpelling(t *testing.T) {
	for fields, steps := range map[string][]string{
		`"key": "path:id", "overrides": {"Acme": {"limit": 0}, "a/b": {"limit": 0}}`:   {"429 GET /u/aCME", "429 GET /u/a%2Fb", "200 GET /u/a"},
		`"key": "bearer", "overrides": {"t": {"limit": 0}}`:                            {"429 GET /u/1; Authorization=bearer t", "200 GET /u/1"},
		`"key": ["ip", "query:u"], "overrides": {"192.0.2.1, a,b": {"limit": 0}}`:      {"429 GET /u/1?u=a,b", "200 GET /u/1?u=a"},
		`"key": "basic-auth", "overrides": {"Sam": {"limit": 0}}`:                      {"429 GET /u/1; " + basic("sAM")},
		`"key": "basic-auth", "overrides": {"Sam": {"limit": 0}, "sam": {"limit": 1}}`: {"429 GET /u/1; " + basic("Sam"), "200 GET /u/1; " + basic("sam")},

		`"key": "header:Authorization", "overrides": {"bearer t": {"limit": 1}, "Bearer t": {"limit": 0}, "BEARER t": {"limit": 1}}`: {"429 GET /u/1; Authorization=bearer t"},
	} {
		_, h := start(t, routes(hourly+`"route": "/u/{id}", "limit": 1, `+fields), rules.Options{})
		expect(t, h, steps...)
	}
}

func TestIPv6Bits(t *testing.T) {
	_, h := start(t, with(`"ipv6Bits": 48`, routes(hourly+`"route": "/", "limit": 1, "key": "ip", "overrides": {"2001:db8:3::/48": {"limit": 0}}`)), rules.Options{})
	expect(t, h, "200 GET /; peer=[2001:db8:1:1::]:1", "429 GET /; peer=[2001:db8:1:2::]:1", "200 GET /; peer=[2001:db8:2::]:1", "429 GET /; peer=[2001:db8:3:3::]:1")
}

// A spy notes the keys that are looked up, and holds nothing.
type spy struct {
	downStorage
	keys chan string
}

func (s spy) Load(ctx context.Context, key string) (ratelimiter.Record, error) {
	select {
	case s.keys <- key:
	default:
	}
	return s.downStorage.Load(ctx, key)
}

func TestSecretsAreStoredOnlyAsDigests(t *testing.T) {
	for key, secret := range map[string]bool{`"bearer"`: true, `"cookie:c"`: true, `"query:q"`: true, `["ip", "query:q"]`: true, `"path:id"`: false} {
		storage := spy{keys: make(chan string, 1)}
		_, h := start(t, routes(hourly+`"route": "/{id}", "limit": 1, "key": `+key), rules.Options{Storage: storage, OnError: func(error) {}})
		send(h, "GET /s3cret?q=s3cret; Cookie=c=s3cret; Authorization=Bearer s3cret")
		assert.Equal(t, secret, !strings.Contains(<-storage.keys, "s3cret"), key)
	}
}

func TestANamedRuleTakesItsPathKeyFromTheRouter(t *testing.T) {
	limiter, _ := start(t, routes(hourly+`"name": "team", "route": "/teams/{team}", "key": "path:team", "limit": 1`), rules.Options{})
	limited, err := limiter.Rule("team", backend)
	require.NoError(t, err)
	mux := http.NewServeMux()
	mux.Handle("/v2/{team}", limited)
	mux.Handle("/", limited)
	expect(t, mux, "200 GET /v2/a", "429 GET /teams/a", "200 GET /v2/b")
}
