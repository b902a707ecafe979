package throttle_test

import (
	"math"
	"net/http"
	"strconv"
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
	assert.Equal(t, time.Second, timeToFetch(t, github, "/repos/a", "/graphql", "/users/a", "/users/b", "/orgs/a"), "one such request a second")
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

// Virtual time starts on 1 January 2000.
func TestACacheWithoutAgeIsKnownByItsDate(t *testing.T) {
	stored := usedUp("3000", "Date", "Fri, 31 Dec 1999 22:00:00 GMT")
	site := func(path string) http.Header {
		if path == "/fresh" {
			return header("X-RateLimit-Remaining", "9", "X-RateLimit-Reset", "3000", "Date", time.Now().UTC().Format(http.TimeFormat))
		}
		return stored
	}
	assert.Zero(t, timeToFetch(t, site, "/fresh", "/", "/", "/"))
	assert.Equal(t, time.Minute, timeToFetch(t, site, "/", "/", "/", "/", "/"), "at first it might be a slow clock")
}

func TestASlowClockIsNotTakenForACache(t *testing.T) {
	site := func(string) http.Header {
		return usedUp("30", "Date", time.Now().Add(-time.Hour).UTC().Format(http.TimeFormat))
	}
	assert.Equal(t, 90*time.Second, timeToFetch(t, site, "/", "/", "/", "/"))
}

func TestOnePathsBudgetNeitherHoldsNorCapsTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		login, start := api(fixedWindow(3, 900*time.Second, false), draft6), time.Now()
		transport := &throttle.Transport{Limiter: limiter(1000, time.Second)}
		transport.Base = serveInMemory(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/api/login" {
				login.ServeHTTP(w, r)
				return
			}
			time.Sleep(time.Second)
		}))
		var wg sync.WaitGroup
		send(t, transport, "http://a.test/api/login")
		send(t, transport, "http://a.test/api/users/0")
		for i := range 30 {
			wg.Go(func() { send(t, transport, "http://a.test/api/users/"+strconv.Itoa(i)) })
		}
		synctest.Wait()
		send(t, transport, "http://a.test/api/login")
		send(t, transport, "http://a.test/api/login")
		assert.Less(t, time.Since(start), 2*time.Second, "the other requests in flight do not count")

		wg.Go(func() { assert.Equal(t, http.StatusOK, send(t, transport, "http://a.test/api/login")) })
		synctest.Wait()
		send(t, transport, "http://a.test/about")
		assert.Less(t, time.Since(start), 3*time.Second)
		wg.Wait()
		assert.Greater(t, time.Since(start), 900*time.Second)
	})
}

func TestPathsWithDifferentLimitsHaveTheirOwnBudgets(t *testing.T) {
	x := func(path string) http.Header {
		if path == "/2/search" {
			return usedUp("900", "X-RateLimit-Limit", "1")
		}
		return header("X-RateLimit-Limit", "300", "X-RateLimit-Remaining", "200", "X-RateLimit-Reset", "900")
	}
	assert.Zero(t, timeToFetch(t, x, "/2/users/1", "/2/search", "/2/users/2", "/2/users/3"))
	assert.Equal(t, 900*time.Second, timeToFetch(t, x, "/2/users/1", "/2/search", "/2/users/2", "/2/search"))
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

func TestARefusalShowsThatAClockHasBeenSetBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slowBy, refusals := time.Duration(0), 0
		server := api(fixedWindow(3, time.Minute, false), draft6)
		transport := &throttle.Transport{Limiter: limiter(1000, time.Second)}
		transport.Base = serveInMemory(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Date", time.Now().Add(-slowBy).UTC().Format(http.TimeFormat))
			slowBy = 10 * time.Second
			server.ServeHTTP(w, r)
		}))
		for range 30 {
			if send(t, transport, "http://a.test") == http.StatusTooManyRequests {
				refusals++
			}
		}
		assert.LessOrEqual(t, refusals, 1)
	})
}
