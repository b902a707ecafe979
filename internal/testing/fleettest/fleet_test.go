// Package fleettest runs throttled clients and proxies on one Redis. It stands
// apart so that importing them adds no Redis client to a go.sum.
package fleettest

import (
	"encoding/json"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
	"github.com/ratelimiter/ratelimiter/storage/redisstore"
	"github.com/ratelimiter/ratelimiter/throttle"
)

const (
	processes, workers = 3, 4
	gap                = 50 * time.Millisecond
)

// A diary is what one process saw, in Unix nanoseconds.
type diary struct {
	Turns   []int64 // when Redis let each request go
	Refused []int64 // when a 429 reached its caller
}

func TestMain(m *testing.M) {
	if api := os.Getenv("FLEET_API"); api != "" {
		if err := member(os.Getenv("FLEET_REDIS"), api); err != nil {
			log.Fatal(err)
		}
		return
	}
	m.Run()
}

// member sends one request from each worker and prints its diary.
func member(redisAddr, api string) error {
	var mu sync.Mutex
	var d diary
	note := func(times *[]int64, at int64) {
		mu.Lock()
		defer mu.Unlock()
		*times = append(*times, at)
	}
	limiter, err := ratelimiter.New(algorithms.NewTokenBucket(1, gap, 1), ratelimiter.Options{
		Storage:    redisstore.New(redis.NewClient(&redis.Options{Addr: redisAddr}), redisstore.Options{}),
		OnFailure:  ratelimiter.FailClosed,
		Timeout:    time.Minute,
		OnDecision: func(_ string, r ratelimiter.Result, _ error) { note(&d.Turns, r.At) },
	})
	if err != nil {
		return err
	}
	client := &http.Client{Transport: &throttle.Transport{Limiter: limiter}}
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			resp, err := client.Get(api)
			if err != nil {
				log.Fatal(err)
			}
			defer resp.Body.Close()
			if resp.StatusCode == http.StatusTooManyRequests {
				note(&d.Refused, time.Now().UnixNano())
			}
		})
	}
	wg.Wait()
	return json.NewEncoder(os.Stdout).Encode(d)
}

func TestFleetSharesTheRateAndThePause(t *testing.T) {
	const refused = 2 // the arrival that gets a 429
	redisServer := testserver.Redis(t)
	var mu sync.Mutex
	var arrivals []int64
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		if len(arrivals) == refused {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		}
		arrivals = append(arrivals, time.Now().UnixNano())
	}))

	diaries := make([]diary, processes)
	var wg sync.WaitGroup
	for i := range diaries {
		wg.Go(func() {
			cmd := exec.CommandContext(t.Context(), os.Args[0])
			cmd.Env, cmd.Stderr = append(os.Environ(), "FLEET_API="+api.URL, "FLEET_REDIS="+redisServer.Addr), t.Output()
			if out, err := cmd.Output(); assert.NoError(t, err) {
				assert.NoError(t, json.Unmarshal(out, &diaries[i]))
			}
		})
	}
	wg.Wait()
	api.Close()
	var all diary
	for _, d := range diaries {
		all.Turns, all.Refused = append(all.Turns, d.Turns...), append(all.Refused, d.Refused...)
	}
	require.Len(t, arrivals, processes*workers, "nothing is retried")
	require.Len(t, all.Refused, 1)

	slices.Sort(all.Turns)
	for i := 1; i < len(all.Turns); i++ {
		assert.GreaterOrEqual(t, time.Duration(all.Turns[i]-all.Turns[i-1]), gap)
	}
	// Only a request let go before the 429 was known may arrive before the time is up.
	underWay, _ := slices.BinarySearch(all.Turns, all.Refused[0])
	early, _ := slices.BinarySearch(arrivals, arrivals[refused]+int64(time.Second))
	assert.LessOrEqual(t, early, underWay)
}
