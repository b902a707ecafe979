package redisstore_test

import (
	"encoding/hex"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
	"github.com/ratelimiter/ratelimiter/storage/redisstore"
)

// Several processes of commit c66e15e wrote testdata/journals.txt. Never change it. Alice and the
// token each took 10 and 20, were denied 90, and settled the 10 to 5. Mallory is blocked.
func TestJournalsOfAnEarlierRelease(t *testing.T) {
	const lifetime = 90 * 365 * day
	ctx, server := t.Context(), testserver.Redis(t)
	client := dial(t, server)
	golden, err := os.ReadFile("testdata/journals.txt")
	require.NoError(t, err)
	for line := range strings.Lines(string(golden)) {
		words := strings.Fields(line)
		value, err := hex.DecodeString(words[1])
		require.NoError(t, err)
		require.NoError(t, client.Set(ctx, words[0], value, lifetime).Err())
	}

	for _, a := range []algorithms.Algorithm{
		algorithms.TokenBucket{}, algorithms.FixedWindow{}, algorithms.SlidingWindowLog{},
		algorithms.SlidingWindowCounter{}, algorithms.CalendarWindow{}, algorithms.InFlight{},
	} {
		q := algorithms.Quota{Limit: 100, Per: lifetime}
		if a == (algorithms.TokenBucket{}) {
			q.Limit, q.Burst = 1, 100
		}
		template, err := algorithms.New(a, q)
		require.NoError(t, err)
		var fleet [3]*ratelimiter.BucketLimiter
		for i := range fleet {
			fleet[i], err = ratelimiter.New(template, ratelimiter.Options{Storage: redisstore.New(dial(t, server), redisstore.Options{}), Name: "golden", Timeout: day})
			require.NoError(t, err)
			defer fleet[i].Close()
		}
		for _, key := range []string{"alice", "sk-0123456789abcdefghijklmnop"} {
			assert.Equal(t, 75, race(t, 9, 12, func(caller int) ratelimiter.Bucket { return fleet[caller%3].GetOrAdd(key) }), "%s %s", a.Name(), key)
		}
		assert.True(t, take(t, fleet[0].GetOrAdd("mallory"), 1).Blocked, a.Name())
	}
}
