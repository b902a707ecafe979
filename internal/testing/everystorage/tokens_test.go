package everystorage

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

const apiKey = "sk-live-0123456789abcdefghij"

func TestATokenCannotBeReadInRedis(t *testing.T) {
	server := start(t, "redis")[0]
	l := strict(open(t, "redis", server.Addr), algorithms.FixedWindow{}, 5)
	take(t, l, "rule:"+apiKey, 1)
	assert.Regexp(t, `^\*1\r\n.*\r\nrl:fixed-window\.test\..{16}:#[\w-]{43}\r\n$`, server.Command("KEYS *"))
}

// storeAsBefore moves a key's record to the name under which an earlier release kept a token.
func storeAsBefore(t *testing.T, s ratelimiter.Storage, token string, use func(ratelimiter.Bucket)) {
	var name string
	use(strict(spy{s, &name}, algorithms.FixedWindow{}, 20).GetOrAdd("plain"))
	r, err := s.Load(t.Context(), name)
	require.NoError(t, err)
	require.NoError(t, s.Delete(t.Context(), name))
	_, err = s.Store(t.Context(), strings.TrimSuffix(name, "plain")+token, ratelimiter.Record{}, r.Value, time.Hour)
	require.NoError(t, err)
}

func TestATokensUsageAndBlockAreCarriedOver(t *testing.T) {
	for _, kind := range []string{"redis", "cluster", "memcacheds", "postgres"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			addrs := addrsOf(start(t, kind))
			process := func() *ratelimiter.BucketLimiter {
				return strict(open(t, kind, addrs...), algorithms.FixedWindow{}, 20)
			}
			s, fleet := open(t, kind, addrs...), []*ratelimiter.BucketLimiter{process(), process(), process()}
			for i := range 5 {
				token := apiKey + strconv.Itoa(i)
				storeAsBefore(t, s, token, func(b ratelimiter.Bucket) {
					_, err := b.Take(t.Context(), 12)
					require.NoError(t, err)
				})
				assert.Equal(t, 8, count(30, 0, func(caller int) bool { return take(t, fleet[caller%3], token, 1).Allowed }))
			}

			storeAsBefore(t, s, apiKey, func(b ratelimiter.Bucket) { require.NoError(t, b.Block(t.Context(), time.Hour)) })
			assert.True(t, take(t, fleet[0], apiKey, 1).Blocked)
			require.NoError(t, fleet[1].GetOrAdd(apiKey).Reset(t.Context()))
			for _, l := range fleet {
				assert.True(t, take(t, l, apiKey, 0).Allowed, "a Reset clears both names")
			}
		})
	}
}
