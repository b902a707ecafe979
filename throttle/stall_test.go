package throttle_test

import (
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimiter/ratelimiter/throttle"
)

// answerByPath is a server that serves every request, with the headers that it returns for the path.
type answerByPath func(path string) http.Header

func (f answerByPath) RoundTrip(r *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Header: f(r.URL.Path), Body: http.NoBody}, nil
}

// timeToFetch requests the paths in turn, under no limit but the server's.
func timeToFetch(t *testing.T, server answerByPath, paths ...string) (took time.Duration) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		client, start := throttle.NewHTTPClient(math.Inf(1)), time.Now()
		client.Transport = server
		for _, path := range paths {
			send(t, client.Client.Transport, "http://a.test"+path)
		}
		took = time.Since(start)
	})
	return took
}

func TestPathsWithoutLimitHeadersDoNotUseUpTheBudgetOfAnother(t *testing.T) {
	site := func(path string) http.Header {
		if path == "/login" {
			return header("RateLimit-Limit", "3", "RateLimit-Remaining", "2", "RateLimit-Reset", "900")
		}
		return nil
	}
	assert.Zero(t, timeToFetch(t, site, "/login", "/a", "/b", "/c", "/d"))
}

func TestACachedResponseHoldsNothing(t *testing.T) {
	for age, hold := range map[string]time.Duration{"7200": 0, "1": 0, "0": time.Minute} {
		cache := func(string) http.Header { return usedUp("60", "Age", age) }
		assert.Equal(t, hold, timeToFetch(t, cache, "/", "/"), "Age: %s", age)
	}
}

func TestALimitThatNothingFitsHoldsNothing(t *testing.T) {
	for name, h := range map[string]http.Header{
		"a limit of 0":             usedUp("60", "X-RateLimit-Limit", "0"),
		"a limit of -1":            header("X-RateLimit-Limit-Tokens", "-1", "X-RateLimit-Remaining-Tokens", "0"),
		"no parallel requests":     header("RateLimit", `"c";r=0`, "RateLimit-Policy", `"c";q=0;qu="concurrent-requests"`),
		"more free than there are": header("RateLimit", `"c";r=10`, "RateLimit-Policy", `"c";q=5;qu="concurrent-requests"`),
	} {
		assert.Zero(t, timeToFetch(t, func(string) http.Header { return h }, "/", "/", "/"), name)
	}
}

func TestManyPathsDoNotPutAKnownSectionUnderAnotherBudget(t *testing.T) {
	github := func(path string) http.Header {
		if path == "/graphql" {
			return usedUp("3000", "X-RateLimit-Resource", "graphql")
		}
		return header("X-RateLimit-Resource", "core", "X-RateLimit-Remaining", "4000", "X-RateLimit-Reset", "3000")
	}
	paths := []string{"/users/a", "/repos/a", "/graphql"}
	for i := range 300 {
		paths = append(paths, "/repos/"+strconv.Itoa(i))
	}
	assert.Zero(t, timeToFetch(t, github, append(paths, "/users/b")...))
}

func TestANewSectionIsTriedWhileOneOfSeveralResourcesIsUsedUp(t *testing.T) {
	github := func(path string) http.Header {
		if path == "/graphql" {
			return usedUp("3000", "X-RateLimit-Resource", "graphql")
		}
		return header("X-RateLimit-Resource", "core", "X-RateLimit-Remaining", "4000", "X-RateLimit-Reset", "3000")
	}
	assert.Zero(t, timeToFetch(t, github, "/repos/a", "/graphql", "/users/a", "/users/b", "/orgs/a"))
}

func TestACostIsNotHeldAgainstAServerThatCountsRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		remaining, start := 3000, time.Now()
		transport := &throttle.Transport{Limiter: limiter(1e6, time.Second), Cost: func(*http.Request) int { return 4000 }}
		transport.Base = answerByPath(func(string) http.Header {
			remaining--
			return header("X-RateLimit-Limit", "10000", "X-RateLimit-Remaining", strconv.Itoa(remaining), "X-RateLimit-Reset", "3000")
		})
		for range 5 {
			send(t, transport, "http://a.test")
		}
		assert.Less(t, time.Since(start), time.Second)
	})
}

func TestASlowClockIsNotTakenForACache(t *testing.T) {
	site := func(string) http.Header {
		return usedUp("30", "Date", time.Now().Add(-time.Hour).UTC().Format(http.TimeFormat))
	}
	assert.Equal(t, 90*time.Second, timeToFetch(t, site, "/", "/", "/", "/"))
}

func TestOnePathsUsedUpBudgetHoldsTheOthersOnce(t *testing.T) {
	site := func(path string) http.Header {
		if path == "/login" {
			return usedUp("900")
		}
		return nil
	}
	assert.Equal(t, time.Minute, timeToFetch(t, site, "/login", "/a", "/b", "/c"))
}

func TestEachOfXsEndpointsHasItsOwnBudget(t *testing.T) {
	x := func(path string) http.Header {
		if path == "/2/search" {
			return header("X-Rate-Limit-Limit", "1", "X-Rate-Limit-Remaining", "0", "X-Rate-Limit-Reset", "90")
		}
		return header("X-Rate-Limit-Limit", "300", "X-Rate-Limit-Remaining", "200", "X-Rate-Limit-Reset", "90")
	}
	assert.Zero(t, timeToFetch(t, x, "/2/users/1", "/2/search", "/2/users/2", "/2/users/3"))
	assert.Equal(t, 90*time.Second, timeToFetch(t, x, "/2/users/1", "/2/search", "/2/users/2", "/2/search"))
}

func TestOneSilentPathDoesNotLiftABudgetOfTheWholeHost(t *testing.T) {
	remaining := 3
	site := func(path string) http.Header {
		if path == "/robots.txt" {
			return nil
		}
		remaining = max(remaining-1, 0)
		return header("RateLimit-Limit", "3", "RateLimit-Remaining", strconv.Itoa(remaining), "RateLimit-Reset", "60")
	}
	assert.Equal(t, time.Minute, timeToFetch(t, site, "/a", "/robots.txt", "/b", "/c", "/d"))
}

func TestAServersClockMayBeWrong(t *testing.T) {
	for _, off := range []time.Duration{-time.Hour, -5 * time.Second, -700 * time.Millisecond, 5 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			server := api(fixedWindow(3, time.Minute, false), func(s state) []string {
				s.reset += off
				return append(gitHub(s), "Date", time.Now().Add(off).UTC().Format(http.TimeFormat))
			})
			transport, start, refusals := &throttle.Transport{Limiter: limiter(1000, time.Second), Base: serveInMemory(t, server)}, time.Now(), 0
			for range 60 {
				if send(t, transport, "http://a.test") == http.StatusTooManyRequests {
					refusals++
				}
			}
			assert.LessOrEqual(t, refusals, 1, off)
			assert.Less(t, time.Since(start), 20*time.Minute, off)
		})
	}
}

func TestRequestsThatWaitForOneTenantsLimitDoNotHoldAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := &throttle.Transport{Limiter: limiter(1000, time.Second), Base: serveInMemory(t, api(fixedWindow(20, time.Minute, false), draft6))}
		transport.Also = []throttle.Limit{{Limiter: limiter(1, time.Minute), Key: func(r *http.Request) string { return r.URL.Path }}}
		send(t, transport, "http://a.test/alice")
		var wg sync.WaitGroup
		for range 60 {
			wg.Go(func() { send(t, transport, "http://a.test/alice") })
		}
		synctest.Wait()
		start := time.Now()
		send(t, transport, "http://a.test/bob")
		assert.Less(t, time.Since(start), 5*time.Second)
		wg.Wait()
	})
}

func TestAUsedUpResourceHoldsNoOther(t *testing.T) {
	github := func(path string) http.Header {
		if strings.Contains(path, "/search/") {
			return usedUp("60", "X-RateLimit-Resource", "search")
		}
		return header("X-RateLimit-Resource", "core", "X-RateLimit-Remaining", "4000", "X-RateLimit-Reset", "3000")
	}
	assert.Zero(t, timeToFetch(t, github, "/search/code", "/repos/a"))
	assert.Zero(t, timeToFetch(t, github, "/api/v3/repos/a", "/api/v3/search/code", "/api/v3/repos/b"))
}

func TestRoutesThatHaveAnsweredGoTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := &throttle.Transport{Limiter: limiter(10_000, time.Second), Base: answerByPath(func(path string) http.Header {
			time.Sleep(time.Second)
			if path == "/gateway" {
				return nil
			}
			return header("X-RateLimit-Bucket", "b", "X-RateLimit-Remaining", "4", "X-RateLimit-Reset-After", "5")
		})}
		round := func() time.Duration {
			start := time.Now()
			var wg sync.WaitGroup
			for i := range 300 {
				wg.Go(func() { send(t, transport, "http://a.test/channels/"+strconv.Itoa(i)+"/messages") })
				wg.Go(func() { send(t, transport, "http://a.test/gateway") })
			}
			wg.Wait()
			return time.Since(start)
		}
		round()
		round()
		assert.Equal(t, time.Second, round())
	})
}
