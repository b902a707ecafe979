package everystorage

import (
	"bytes"
	"io"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/throttle"
)

// onFleets gives a test storages with the same keys: each with its own client, where there is a server.
func onFleets(t *testing.T, test func(t *testing.T, fleet []ratelimiter.Storage)) {
	for _, kind := range []string{"memory", "ristretto", "file", "redis", "cluster", "memcached", "postgres"} {
		t.Run(kind, func(t *testing.T) {
			addrs := addrsOf(start(t, kind))
			fleet := slices.Repeat([]ratelimiter.Storage{open(t, kind, addrs...)}, 3)
			for i := 1; i < len(fleet) && addrs != nil; i++ {
				fleet[i] = open(t, kind, addrs...)
			}
			test(t, fleet)
		})
	}
}

func TestNoTwoReservationsShareATurn(t *testing.T) {
	onFleets(t, func(t *testing.T, fleet []ratelimiter.Storage) {
		var buckets []ratelimiter.Bucket
		for _, s := range fleet {
			l := strict(s, algorithms.TokenBucket{}, 1)
			defer l.Close()
			buckets = append(buckets, l.GetOrAdd("jobs").WithQuota(algorithms.Quota{Limit: 1, Per: time.Hour}))
		}
		reserve := func(b ratelimiter.Bucket) (ratelimiter.Result, time.Duration) {
			r, wait, err := b.Reserve(t.Context(), 1)
			assert.NoError(t, err)
			assert.True(t, r.Allowed)
			return r, wait.Round(time.Hour)
		}

		var mu sync.Mutex
		var kept []time.Duration
		var callers sync.WaitGroup
		for caller := range 6 {
			callers.Go(func() {
				for i := range 60 {
					if r, wait := reserve(buckets[caller%3]); i%2 == 0 {
						assert.NoError(t, buckets[(caller+1)%3].Settle(t.Context(), r, 0))
					} else {
						mu.Lock()
						kept = append(kept, wait)
						mu.Unlock()
					}
				}
			})
		}
		callers.Wait()
		slices.Sort(kept)
		assert.Len(t, slices.Compact(kept), 180)

		last, wait := reserve(buckets[0])
		require.NoError(t, buckets[1].Settle(t.Context(), last, 0))
		require.NoError(t, buckets[1].Block(t.Context(), time.Minute))
		refused, _, err := buckets[2].Reserve(t.Context(), 1)
		require.NoError(t, err)
		assert.True(t, refused.Blocked)
		taken, err := buckets[0].Take(t.Context(), 1)
		require.NoError(t, err)
		assert.Equal(t, wait, taken.RetryAfter.Round(time.Hour), "the last turn is free again")
	})
}

func TestAStreamIsChargedForItsBytes(t *testing.T) {
	onFleets(t, func(t *testing.T, fleet []ratelimiter.Storage) {
		const limit, size = 1_000_000_000, 10_000_000
		l := strict(fleet[0], algorithms.FixedWindow{}, limit)
		defer l.Close()
		b := l.GetOrAdd("user")
		n, err := io.Copy(throttle.NewWriter(t.Context(), io.Discard, b), throttle.NewReader(t.Context(), bytes.NewReader(make([]byte, size)), b))
		require.NoError(t, err)
		assert.EqualValues(t, size, n)
		assert.Eventually(t, func() bool {
			r, err := b.Peek(t.Context())
			return err == nil && r.Remaining == limit-2*size
		}, 10*time.Second, 10*time.Millisecond)
	})
}
