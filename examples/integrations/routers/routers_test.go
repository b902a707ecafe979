package routers

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/labstack/echo/v5"
	"github.com/labstack/echo/v5/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/rules"
)

func TestWhatReachesAHandlerIsChargedToItsRule(t *testing.T) {
	limiter := enforce(t, `{"routes": [
		{"name": "login", "route": "/login", "limit": 1000000000, "interval": "1h"},
		{"name": "account", "route": "/account/login", "limit": 1000000000, "interval": "1h"},
		{"name": "posts", "route": "/u/{id}/posts", "limit": 1000000000, "interval": "1h"},
		{"name": "api", "route": "/api/*", "limit": 1000000000, "interval": "1h"}
	]}`)
	paths := []string{"/login", "/account/login", "/u/7/posts", "/api/items"}
	for _, path := range paths {
		require.Equal(t, []string{plain[path]}, limiter.ask("GET", path).charged, path)
	}

	checkRouters(t, limiter, spellings(paths...), property{
		perMille: 50,
		covers: func(handler, _ string) bool {
			return slices.Contains([]string{"login", "account", "posts", "api"}, handler)
		},
		holds: func(handler string, v verdict) bool { return slices.Contains(v.charged, handler) },
	})
}

func TestAnExceptionFreesOnlyItsOwnHandlers(t *testing.T) {
	limiter := enforce(t, `{"routes": [
		{"name": "site", "route": "/*", "except": ["/healthz", "/assets/*"], "limit": 1000000000, "interval": "1h"}
	]}`)
	for _, path := range []string{"/healthz", "/assets/app.js"} {
		assert.Equal(t, verdict{status: http.StatusOK}, limiter.ask("GET", path), path)
	}

	// The exceptions are listed twice, since it is spellings near them that may slip through.
	targets := spellings("/healthz", "/healthz", "/assets/app.js", "/assets/app.js", "/login", "/api/items", "/x")
	checkRouters(t, limiter, targets, property{
		perMille: 250,
		covers:   func(handler, _ string) bool { return handler != "healthz" && handler != "assets" },
		holds:    func(_ string, v verdict) bool { return slices.Contains(v.charged, "site") },
	})
}

func TestAKeyInThePathIsTheOneTheHandlerGets(t *testing.T) {
	limiter := enforce(t, `{"routes": [
		{"name": "posts", "route": "/u/{id}/posts", "key": "path:id", "limit": 1000000000, "interval": "1h",
		 "overrides": {"alice": {"limit": 0}}}
	]}`)
	assert.Equal(t, http.StatusTooManyRequests, limiter.ask("GET", "/u/alice/posts").status)
	assert.Equal(t, verdict{http.StatusOK, []string{"posts"}}, limiter.ask("GET", "/u/7/posts"))

	// With a second id, some spellings are alice to one router and 7 to another.
	checkRouters(t, limiter, spellings("/u/alice/posts", "/u/alice/posts", "/u/alice/posts", "/u/7/posts"), property{
		perMille: 7, // chi and Gin with UseRawPath let only the id itself be respelled
		covers:   func(handler, id string) bool { return handler == "posts" && id == "alice" },
		holds:    func(_ string, v verdict) bool { return v.status == http.StatusTooManyRequests },
	})
}

func TestAnOverriddenMethodIsCharged(t *testing.T) {
	limiter := enforce(t, `{"routes": [
		{"name": "delete", "route": "/api/*", "methods": ["DELETE"], "limit": 1000000000, "interval": "1h"}
	]}`)
	assert.Equal(t, verdict{status: http.StatusOK}, limiter.ask("POST", "/api/items"))

	e := echo.New()
	e.Pre(middleware.MethodOverride())
	e.DELETE("/api/*", func(c *echo.Context) error { return c.NoContent(http.StatusNoContent) })
	backend := newClient(t, serve(t, e))
	for _, headers := range [][]string{
		{"X-HTTP-Method-Override: DELETE"},
		{"x-http-method-override:\tDELETE "},
		{"X-HTTP-Method-Override: DELETE", "X-HTTP-Method-Override: PUT"},
	} {
		require.Equal(t, http.StatusNoContent, backend.send("POST", "/api/items", headers...).Status, "%q", headers)
		assert.Contains(t, limiter.ask("POST", "/api/items", headers...).charged, "delete", "%q", headers)
	}
}

// A property says what the limiter must have done with a request that reaches certain handlers.
type property struct {
	perMille int // the least share of spellings that must be odd and covered, at each router
	covers   func(handler, id string) bool
	holds    func(handler string, v verdict) bool
}

// checkRouters sends each target to the limiter and, byte for byte the same, to each router.
func checkRouters(t *testing.T, limiter *judge, targets []string, p property) {
	verdicts := map[string]verdict{}
	for _, target := range targets {
		verdicts[target] = limiter.ask("GET", target)
	}
	// What our side answers with 400 goes no further.
	wellFormed := slices.DeleteFunc(slices.Clone(targets), func(target string) bool {
		return verdicts[target].status == http.StatusBadRequest
	})
	assert.LessOrEqual(t, len(targets)-len(wellFormed), len(targets)/25, "too many spellings got 400")

	for _, r := range routers {
		t.Run(r.name, func(t *testing.T) {
			backend := newClient(t, r.start(t))
			for path, want := range plain {
				handler, _ := backend.reach(path)
				require.Equal(t, want, handler, path)
			}

			var escapes []string
			reached := 0
			for _, target := range wellFormed {
				handler, id := backend.reach(target)
				if handler == "" || !p.covers(handler, id) {
					continue
				}
				if odd(target) {
					reached++
				}
				if v := verdicts[target]; !p.holds(handler, v) {
					escapes = append(escapes, fmt.Sprintf("%s reached %s; the limiter gave %d and charged %v", target, handler, v.status, v.charged))
				}
			}
			t.Logf("%d of %d spellings were odd and reached a handler in question", reached, len(targets))
			// A longer run asks for no more, since a strict router accepts only so many spellings.
			assert.GreaterOrEqual(t, reached, min(len(targets), defaultCount)*p.perMille/1000, "too few odd spellings reached a handler to prove anything")
			if len(escapes) > 0 {
				t.Errorf("%d escaped with -seed %d -spellings %d. The shortest:\n%s",
					len(escapes), *seed, *count, strings.Join(escapes[:min(len(escapes), 10)], "\n"))
			}
		})
	}
}

// A verdict is what the limiter made of one request.
type verdict struct {
	status  int
	charged []string // the rules that were charged, or that refused
}

// A judge is a limiter on a socket of its own. It takes one request at a time,
// since a Decision does not say which request it is about.
type judge struct {
	client  *client
	mu      sync.Mutex
	charged []string
}

func enforce(t *testing.T, file string) *judge {
	set, err := rules.Parse("rules.json", []byte(file))
	require.NoError(t, err)
	j := new(judge)
	limiter, err := rules.New(set, rules.Options{OnDecision: func(d rules.Decision) {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.charged = append(j.charged, d.Rule)
	}})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, limiter.Close()) })
	j.client = newClient(t, serve(t, limiter.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))))
	return j
}

func (j *judge) ask(method, target string, headers ...string) verdict {
	v := verdict{status: j.client.send(method, target, headers...).Status}
	j.mu.Lock()
	defer j.mu.Unlock()
	v.charged, j.charged = j.charged, nil
	return v
}
