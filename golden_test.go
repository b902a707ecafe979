package ratelimiter_test

import (
	"encoding/hex"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

// Commit 8287921 wrote these records. Never change them.
func TestRecordsOfTheFirstRelease(t *testing.T) {
	plan := algorithms.Quota{Limit: 50, Per: day}
	withBurst, err := algorithms.New(algorithms.FixedWindow{}, algorithms.Quota{Limit: 10, Per: time.Hour, Burst: 20})
	require.NoError(t, err)
	for _, c := range []struct {
		template   ratelimiter.Limiter
		name       string
		quota      *algorithms.Quota
		key, value string
	}{
		{rate.NewLimiter(rate.Every(time.Hour), 10), "", nil, "token-bucket..h_7z33RMkkBtj5y3:alice", "0125028080c58bc6d1011480d0c497f9b3a6a31a80a8eeddf1b3a6a31a10808098a4eab3a6a31a46919f85"},
		{rate.NewLimiter(0.01, 10), "api", nil, "token-bucket.api.MNwUmUGYMAz1PbCk:alice", "01240280a0b787e9051480d0c497f9b3a6a31a80a8eeddf1b3a6a31a10808098a4eab3a6a31ac2f5bbb5"},
		{rate.NewLimiter(5, 10), "api", &plan, "token-bucket.api.MNwUmUGYMAz1PbCk:alice", "0125648080f89492a5270080d0c497f9b3a6a31a80a8eeddf1b3a6a31a10808098a4eab3a6a31a0a95f4b2"},
		{algorithms.NewTokenBucket(1, time.Hour, 10), "api", nil, "token-bucket.api.n5x_re0t1FwviXuy:alice", "0125028080c58bc6d1011480d0c497f9b3a6a31a80a8eeddf1b3a6a31a10808098a4eab3a6a31a46919f85"},
		{withBurst, "", nil, "fixed-window..gYl3tJWELQNh-BJW:alice", "0125148080c58bc6d1010080d0c497f9b3a6a31a80a8eeddf1b3a6a31a10808098a4eab3a6a31a41c9522c"},
		{algorithms.NewSlidingWindowLog(10, time.Hour), "log in", nil, "sliding-log.log_in.Um7hFKySFQUWLGIH:alice", "012d148080c58bc6d1010080d0c497f9b3a6a31a80a8eeddf1b3a6a31a0000808098a4eab3a6a31a0680a8d6b9070a3fbcd312"},
		{algorithms.NewSlidingWindowCounter(10, time.Hour), "", &plan, "sliding-counter..b6spXXr_1DgEbC8R:alice", "011d648080f89492a5270080d0c497f9b3a6a31a80a8eeddf1b3a6a31a1000cd4e9f7b"},
	} {
		synctest.Test(t, func(t *testing.T) {
			bucket := func(s *mapStorage) ratelimiter.Bucket {
				b := world{t, s}.limiter(c.template, c.name).GetOrAdd("alice")
				if c.quota != nil {
					return b.WithQuota(*c.quota)
				}
				return b
			}
			written := new(mapStorage)
			b := bucket(written)
			taken := take(t, b, 4)
			time.Sleep(time.Second)
			take(t, b, 5)
			require.NoError(t, b.Settle(t.Context(), taken, 3))
			require.NoError(t, b.Block(t.Context(), time.Second))
			require.Len(t, written.records, 1)
			assert.Equal(t, c.value, hex.EncodeToString(written.records[c.key].Value), "today's release writes the same")

			value, err := hex.DecodeString(c.value)
			require.NoError(t, err)
			old := bucket(&mapStorage{records: map[string]expiring{c.key: {Record: ratelimiter.Record{Value: value, Version: 1}}}})
			assert.True(t, peek(t, old).Blocked)
			time.Sleep(time.Second)
			r := peek(t, old)
			assert.Equal(t, 8, r.Limit-r.Remaining)
		})
	}
}
