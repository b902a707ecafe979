package everystorage

import (
	"fmt"
	"log"
	"math"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

const (
	tolerantLimit = 1000
	share         = 10
)

func tolerant(s ratelimiter.Storage, a algorithms.Algorithm) *ratelimiter.BucketLimiter {
	template, err := algorithms.New(a, algorithms.Quota{Limit: tolerantLimit, Per: ages})
	if err != nil {
		panic(err)
	}
	l, err := ratelimiter.New(template, ratelimiter.Options{Storage: s, Name: "test", Tolerance: 0.01, OnFailure: ratelimiter.FailClosed, Timeout: time.Minute})
	if err != nil {
		panic(err)
	}
	return l
}

// stored is how much counts against a key, even beyond its limit.
func stored(t *testing.T, s ratelimiter.Storage, a algorithms.Algorithm, key string) int {
	const larger = 10 * tolerantLimit
	l := strict(s, a, larger)
	defer l.Close()
	r, err := l.GetOrAdd(key).Peek(t.Context())
	require.NoError(t, err)
	return larger - r.Remaining
}

func TestToleranceKeepsItsBoundAndCountsEveryCharge(t *testing.T) {
	const clients = 4
	for _, kind := range []string{"redis", "cluster", "memcached", "postgres"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			addrs := addrsOf(start(t, kind))
			storages := []ratelimiter.Storage{hidden{open(t, kind, addrs...)}}
			for len(storages) < clients {
				storages = append(storages, open(t, kind, addrs...))
			}
			for _, a := range everyAlgorithm {
				var admitted atomic.Int64
				var wg sync.WaitGroup
				for _, s := range storages {
					wg.Go(func() {
						l := tolerant(s, a)
						defer l.Close()
						passed, err := hammer(l.GetOrAdd("raced"), 4, 100)
						assert.NoError(t, err)
						admitted.Add(int64(passed))
						chargeSeven(t, l)
					})
				}
				wg.Wait()
				assert.GreaterOrEqual(t, int(admitted.Load()), tolerantLimit, a.Name())
				assert.LessOrEqual(t, int(admitted.Load()), tolerantLimit+clients*share, a.Name())
				assert.Equal(t, int(admitted.Load()), stored(t, storages[1], a, "raced"), a.Name())
				assert.Equal(t, clients*7, stored(t, storages[1], a, "verbs"), a.Name())
				assert.Equal(t, clients, stored(t, storages[1], a, "second"), a.Name())
			}
		})
	}
}

// chargeSeven uses each verb that need not wait on one key, and charges a second key 1.
func chargeSeven(t *testing.T, l *ratelimiter.BucketLimiter) {
	ctx, b := t.Context(), l.GetOrAdd("verbs")
	for _, actual := range []int{3, 1} {
		r, err := b.Take(ctx, 2)
		assert.NoError(t, err)
		assert.NoError(t, b.Settle(ctx, r, actual))
	}
	assert.True(t, b.Allow())
	assert.NoError(t, b.Wait(ctx))
	_, err := ratelimiter.TakeAll(ctx, ratelimiter.Charge{Bucket: b, Cost: 1}, ratelimiter.Charge{Bucket: l.GetOrAdd("second"), Cost: 1})
	assert.NoError(t, err)
}

const spreadKeys = 6

// spender makes 100 calls on each of a few keys, and prints how many passed.
func spender(kind string, addrs []string) {
	s, _ := connect(kind, addrs...)
	l := tolerant(s, algorithms.FixedWindow{})
	defer l.Close()
	for key := range spreadKeys {
		passed, err := hammer(l.GetOrAdd(strconv.Itoa(key)), 4, 25)
		if err != nil {
			log.Panic(err)
		}
		fmt.Println(passed)
	}
}

func TestSixteenTolerantProcessesOnACluster(t *testing.T) {
	const processes = 16
	addrs := addrsOf(start(t, "cluster"))
	outputs := make([][]byte, processes)
	var wg sync.WaitGroup
	for i := range outputs {
		wg.Go(func() {
			cmd := exec.CommandContext(t.Context(), os.Args[0])
			cmd.Env, cmd.Stderr = append(os.Environ(), "SPENDER=cluster "+strings.Join(addrs, " ")), os.Stderr
			var err error
			outputs[i], err = cmd.Output()
			assert.NoError(t, err)
		})
	}
	wg.Wait()
	s := open(t, "cluster", addrs...)
	for key := range spreadKeys {
		admitted := 0
		for _, output := range outputs {
			passed, err := strconv.Atoi(strings.Fields(string(output))[key])
			require.NoError(t, err)
			admitted += passed
		}
		t.Log(admitted)
		assert.GreaterOrEqual(t, admitted, tolerantLimit)
		assert.LessOrEqual(t, admitted, tolerantLimit+processes*share)
		assert.Equal(t, admitted, stored(t, s, algorithms.FixedWindow{}, strconv.Itoa(key)))
	}
}

func TestAToleranceOutOfRangeIsAnError(t *testing.T) {
	for _, tolerance := range []float64{-0.01, 0.51, 1, math.NaN()} {
		_, err := ratelimiter.New(algorithms.NewFixedWindow(1000, time.Hour), ratelimiter.Options{Tolerance: tolerance})
		assert.ErrorContains(t, err, "Tolerance must be from 0 to 0.5")
	}
}
