package everystorage

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

var sharedKinds = []string{"redis", "cluster", "memcached", "postgres"}

func TestCalendarWindowsOnSharedStorages(t *testing.T) {
	for _, kind := range sharedKinds {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			addrs := addrsOf(start(t, kind))
			process := func() *ratelimiter.BucketLimiter {
				return strict(open(t, kind, addrs...), algorithms.CalendarWindow{}, 1)
			}
			decidesLikeMemory(t, open(t, kind, addrs...), algorithms.CalendarWindow{})

			// To the second process the day ends a little later, as if its zone data were older.
			midnight, late := time.Now().Add(time.Second).Round(0).In(time.FixedZone("Here", 3600)), 700*time.Millisecond
			first := process().GetOrAdd("day").WithQuota(algorithms.Quota{Limit: 3, Per: algorithms.Day, Anchor: midnight})
			second := process().GetOrAdd("day").WithQuota(algorithms.Quota{Limit: 3, Per: algorithms.Day, Anchor: midnight.Add(late)})
			opening, err := first.Take(t.Context(), 3)
			require.NoError(t, err)
			if opening.At >= midnight.UnixNano() {
				t.Skip("the machine took over a second for one call")
			}
			assert.Equal(t, midnight.UnixNano(), opening.At+int64(opening.ResetAfter))
			next, err := second.WaitN(t.Context(), 1)
			require.NoError(t, err)
			assert.GreaterOrEqual(t, next.At, midnight.Add(late).UnixNano())
			require.NoError(t, first.Settle(t.Context(), opening, 0))
			for _, b := range []ratelimiter.Bucket{first, second, process().GetOrAdd("day").WithQuota(opening.Quota)} {
				r, err := b.Peek(t.Context())
				require.NoError(t, err)
				assert.Equal(t, 2, r.Remaining)
			}
		})
	}
}

func TestRedisKeepsAWindowUntilTheNextOneHasEnded(t *testing.T) {
	server := start(t, "redis")[0]
	b := strict(open(t, "redis", server.Addr), algorithms.CalendarWindow{}, 1).GetOrAdd("key")
	for i := range 3 {
		r, err := b.WithQuota(algorithms.Quota{Limit: 9, Per: algorithms.Month, Anchor: time.Now().AddDate(0, 0, 5-i)}).Take(t.Context(), 1)
		require.NoError(t, err)
		key := strings.Fields(server.Command("KEYS *"))[2]
		ttl, err := strconv.Atoi(strings.Trim(server.Command(fmt.Sprintf("TTL %s", key)), ":\r\n"))
		require.NoError(t, err)
		assert.InDelta(t, (r.ResetAfter + 32*algorithms.Day).Seconds(), ttl, algorithms.Day.Seconds())
	}
}
