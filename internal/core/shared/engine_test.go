package shared_test

import (
	"context"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

func linkTo(s *server, delay time.Duration) *link {
	return &link{server: s, delay: delay, random: rand.New(rand.NewPCG(1, 2))}
}

func limiterOn(t *testing.T, s ratelimiter.Storage, limit int) *ratelimiter.BucketLimiter {
	l, err := ratelimiter.New(algorithms.NewFixedWindow(limit, ages), ratelimiter.Options{Storage: s, Name: "api", OnError: func(error) {}})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
	return l
}

func take(t *testing.T, b ratelimiter.Bucket) ratelimiter.Result {
	r, err := b.Take(context.Background(), 1)
	assert.NoError(t, err)
	return r
}

func TestALimiterThatOpensAfterTheLastClosedInAnOutageFindsTheServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link := linkTo(newServer(), time.Millisecond)
		s := link.storage("journal")
		link.setOutage(refused)
		first := limiterOn(t, s, 100)
		for range 5 {
			take(t, first.GetOrAdd("key"))
		}
		require.NoError(t, first.Close())
		time.Sleep(time.Second)
		link.heal()
		r := take(t, limiterOn(t, s, 100).GetOrAdd("key"))
		assert.False(t, r.Degraded)
		assert.Equal(t, 94, r.Remaining, "and what the first admitted is written")
	})
}

func TestANewTokenAndAPlainKeyWaitOneTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link := linkTo(newServer(), time.Millisecond)
		l := limiterOn(t, link.storage("journal"), 100)
		take(t, l.GetOrAdd("plain"))
		link.setOutage(silent)
		began := time.Now()
		rs, err := ratelimiter.TakeAll(t.Context(), ratelimiter.Charge{Bucket: l.GetOrAdd(token), Cost: 1}, ratelimiter.Charge{Bucket: l.GetOrAdd("plain"), Cost: 1})
		require.NoError(t, err)
		assert.True(t, rs.Strictest().Allowed)
		assert.Equal(t, timeout, time.Since(began))
	})
}

func TestADistantProcessJoinsABusyTokenThatWasCarriedOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		near := limiterOn(t, linkTo(s, time.Microsecond).storage("journal"), 1e6)
		take(t, near.GetOrAdd("plain"))
		for name, r := range s.records {
			s.records[name[:len(name)-len("plain")]+token] = r
			break
		}
		assert.Equal(t, int(1e6-2), take(t, near.GetOrAdd(token)).Remaining)
		busy := make(chan struct{})
		go func() {
			defer close(busy)
			for range 5000 {
				take(t, near.GetOrAdd(token))
				time.Sleep(100 * time.Microsecond)
			}
		}()
		assert.True(t, take(t, limiterOn(t, linkTo(s, 5*time.Millisecond).storage("journal"), 1e6).GetOrAdd(token)).Allowed)
		<-busy
	})
}

func TestATokensBlockIsSeenInOneRoundTrip(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		require.NoError(t, limiterOn(t, linkTo(s, time.Microsecond).storage("journal"), 100).GetOrAdd(token).Block(t.Context(), time.Hour))
		const longestRoundTrip = 10 * time.Millisecond
		for range 20 {
			link := linkTo(s, longestRoundTrip/2)
			link.random = rand.New(rand.NewPCG(uint64(time.Now().UnixNano()), 0))
			ctx := ratelimiter.WithStorageDeadline(t.Context(), time.Now().Add(longestRoundTrip+1))
			r, err := limiterOn(t, link.storage("journal"), 100).GetOrAdd(token).Take(ctx, 1)
			require.NoError(t, err)
			assert.True(t, r.Blocked)
		}
	})
}
