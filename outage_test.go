package ratelimiter_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

// process returns a limiter that shares its keys with all others on s.
func process(t *testing.T, s ratelimiter.Storage, template ratelimiter.Limiter) *ratelimiter.BucketLimiter {
	return newLimiter(t, template, ratelimiter.Options{Storage: s, Name: "api", DeleteAfter: day, OnError: func(error) {}})
}

// everyOutage runs a test for each algorithm and each way in which a storage is out.
func everyOutage(t *testing.T, test func(t *testing.T, a algorithms.Algorithm, s *mapStorage, out *atomic.Bool)) {
	for _, a := range builtIn {
		bubble(t, a.Name()+"/down", func(t *testing.T) { s := new(mapStorage); test(t, a, s, &s.down) })
		bubble(t, a.Name()+"/hung", func(t *testing.T) { s := new(mapStorage); test(t, a, s, &s.hung) })
	}
}

func TestAnOutageLiftsNothingAndIsWrittenBackOnce(t *testing.T) {
	everyOutage(t, func(t *testing.T, a algorithms.Algorithm, s *mapStorage, out *atomic.Bool) {
		l, other := process(t, s, template(t, a, 10, year)), process(t, s, template(t, a, 10, year))
		take(t, other.GetOrAdd("exhausted"), 10)
		require.NoError(t, other.GetOrAdd("blocked").Block(t.Context(), time.Hour))
		assert.False(t, l.GetOrAdd("exhausted").Allow() || l.GetOrAdd("blocked").Allow())
		take(t, l.GetOrAdd("busy"), 4)

		out.Store(true)
		assert.Zero(t, allowed(l.GetOrAdd("exhausted"), 5)+allowed(l.GetOrAdd("blocked"), 5))
		assert.Equal(t, 3, allowed(l.GetOrAdd("busy"), 3))
		assert.Equal(t, 10, allowed(l.GetOrAdd("new"), 20))
		assert.ErrorIs(t, l.GetOrAdd("intruder").Block(t.Context(), time.Hour), ratelimiter.ErrStorage)
		time.Sleep(time.Minute)
		out.Store(false)
		time.Sleep(time.Second)

		for range 2 { // a later outage writes nothing again
			assert.Equal(t, 3, peek(t, other.GetOrAdd("busy")).Remaining)
			assert.False(t, other.GetOrAdd("new").Allow())
			assert.InDelta(t, 59*time.Minute, peek(t, other.GetOrAdd("intruder")).RetryAfter, float64(5*time.Second))
			out.Store(true)
			allowed(l.GetOrAdd("exhausted"), 5)
			out.Store(false)
			time.Sleep(time.Second)
		}
	})
}

// In an outage each process can admit what the key had left when it last looked.
func TestWhatAFleetAdmitsInAnOutage(t *testing.T) {
	everyOutage(t, func(t *testing.T, a algorithms.Algorithm, s *mapStorage, out *atomic.Bool) {
		var fleet []ratelimiter.Bucket
		for range 3 {
			fleet = append(fleet, process(t, s, template(t, a, 10, year)).GetOrAdd("key"))
			take(t, fleet[len(fleet)-1], 2)
		}
		out.Store(true)
		assert.Equal(t, 8+6+4, race(60, func(i int) bool { return fleet[i%3].Allow() }))
		out.Store(false)
		time.Sleep(time.Second)
		roomy := fleet[0].WithQuota(algorithms.Quota{Limit: 100, Per: year})
		assert.Equal(t, 100-6-18, peek(t, roomy).Remaining)
	})
}

// What is written back is dated then, so it may count for one period more.
func TestAKeyWithinItsLimitIsRefusedForAtMostAPeriodAfterALongOutage(t *testing.T) {
	everyOutage(t, func(t *testing.T, a algorithms.Algorithm, s *mapStorage, out *atomic.Bool) {
		b := process(t, s, template(t, a, 100, time.Minute)).GetOrAdd("key")
		for _, isOut := range []bool{false, true} {
			out.Store(isOut)
			assert.NotContains(t, timeline(b, 500, 700*ms), "-")
		}
		out.Store(false)
		timeline(b, 87, 700*ms)
		assert.NotContains(t, timeline(b, 500, 700*ms), "-")
	})
}

func TestAKeyAtItsLimitGetsNoBurstAfterALongOutage(t *testing.T) {
	everyOutage(t, func(t *testing.T, a algorithms.Algorithm, s *mapStorage, out *atomic.Bool) {
		b := process(t, s, template(t, a, 100, time.Minute)).GetOrAdd("key")
		out.Store(true)
		for range 330 {
			allowed(b, 100)
			time.Sleep(time.Second)
		}
		out.Store(false)
		time.Sleep(500 * ms)
		r := peek(t, b)
		assert.False(t, r.Degraded)
		assert.LessOrEqual(t, r.Remaining, 4)
	})
}

func TestATakeThatLandedLateIsChargedOnce(t *testing.T) {
	for _, policy := range []ratelimiter.FailurePolicy{ratelimiter.FailLocal, ratelimiter.FailClosed} {
		synctest.Test(t, func(t *testing.T) {
			delay := new(atomic.Int64)
			b := newLimiter(t, algorithms.NewFixedWindow(10, time.Hour), ratelimiter.Options{Storage: lateReply{new(mapStorage), delay}, OnFailure: policy, OnError: func(error) {}}).GetOrAdd("key")
			take(t, b, 1)
			delay.Store(int64(time.Second))
			r, _ := b.Take(t.Context(), 2)
			assert.Equal(t, policy == ratelimiter.FailLocal, r.Allowed)
			time.Sleep(3 * time.Second)
			assert.Equal(t, 7, peek(t, b).Remaining)
		})
	}
}

// stallingWrites answers reads at once.
type stallingWrites struct {
	ratelimiter.Storage
	stalled *atomic.Bool
}

func (s stallingWrites) Store(ctx context.Context, key string, prev ratelimiter.Record, value []byte, ttl time.Duration) (bool, error) {
	if s.stalled.Load() {
		<-ctx.Done()
		return false, ctx.Err()
	}
	return s.Storage.Store(ctx, key, prev, value, ttl)
}

func TestTheBreakerStaysOpenUntilAWriteWorks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stalled := new(atomic.Bool)
		b := process(t, stallingWrites{new(mapStorage), stalled}, algorithms.NewFixedWindow(1000, time.Hour)).GetOrAdd("key")
		stalled.Store(true)
		waited := 0
		for range 200 {
			began := time.Now()
			peek(t, b)
			if b.Allow(); time.Since(began) > 0 {
				waited++
			}
			time.Sleep(50 * ms)
		}
		assert.LessOrEqual(t, waited, 3)
		stalled.Store(false)
		time.Sleep(2 * time.Second)
		r := peek(t, b)
		assert.False(t, r.Degraded)
		assert.InDelta(t, 801, r.Remaining, 2, "the writes that timed out are presumed to have arrived")
	})
}

// oneConnection serves one call at a time, in order.
type oneConnection struct {
	ratelimiter.Storage
	busy chan struct{}
}

func (s oneConnection) Store(ctx context.Context, key string, prev ratelimiter.Record, value []byte, ttl time.Duration) (bool, error) {
	s.busy <- struct{}{}
	defer func() { <-s.busy }()
	time.Sleep(ms)
	return s.Storage.Store(ctx, key, prev, value, ttl)
}

func TestALongQueueIsNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := process(t, oneConnection{new(mapStorage), make(chan struct{}, 1)}, algorithms.NewFixedWindow(5, time.Hour))
		assert.Zero(t, race(1500, func(i int) bool { return take(t, l.GetOrAdd(strconv.Itoa(i)), 1).Degraded }))
	})
}

func TestAHammeredKeyIsRefusedFromMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, template := new(mapStorage), algorithms.NewFixedWindow(5, time.Hour)
		b, elsewhere := process(t, s, template).GetOrAdd("key"), process(t, s, template).GetOrAdd("key")
		assert.Equal(t, 5, race(1000, func(int) bool { return b.Allow() }))
		writes, loads := s.version, s.loads.Load()
		assert.NotContains(t, timeline(b, 2000, ms), "+")
		assert.Equal(t, writes, s.version)
		assert.InDelta(t, 30, s.loads.Load()-loads, 11, "it asks every 50 to 100 ms")

		require.NoError(t, elsewhere.Reset(t.Context()))
		assert.Contains(t, timeline(b, 101, ms), "+++++-")

		time.Sleep(5 * time.Second)
		assert.False(t, b.Allow())
		require.NoError(t, elsewhere.Reset(t.Context()))
		assert.True(t, b.Allow(), "any other key hears of it at once")
	})
}

func TestARefusedTakeAllMakesNoOtherLimitRefuse(t *testing.T) {
	everyAlgorithmAway := func(test func(*testing.T, algorithms.Algorithm, *mapStorage)) {
		for _, a := range builtIn {
			bubble(t, a.Name(), func(t *testing.T) { test(t, a, &mapStorage{delay: ms}) })
		}
	}
	everyAlgorithmAway(func(t *testing.T, a algorithms.Algorithm, s *mapStorage) {
		hourly, minutely := world{t, s}.bucket(template(t, a, 20, time.Hour)), world{t, s}.bucket(template(t, a, 5, time.Minute))
		assert.Equal(t, 5, race(30, func(int) bool {
			rs, err := takeAll(t, 1, hourly, minutely)
			assert.NoError(t, err)
			assert.True(t, rs[0].Allowed)
			return rs.Strictest().Allowed
		}))
		assert.Equal(t, 15, peek(t, hourly).Remaining)
	})
	everyAlgorithmAway(func(t *testing.T, a algorithms.Algorithm, s *mapStorage) {
		users, global := world{t, s}.limiter(template(t, a, 20, time.Second), "users"), world{t, s}.bucket(template(t, a, 100, time.Second))
		call := func(user string) bool {
			rs, err := takeAll(t, 1, users.GetOrAdd(user), global)
			assert.NoError(t, err)
			return rs.Strictest().Allowed
		}
		race(501, func(caller int) bool {
			for i := 0; caller == 0 && i < 100; i++ {
				assert.True(t, call(strconv.Itoa(i)))
				time.Sleep(20 * ms)
			}
			for i := 0; caller > 0 && i < 20; i++ {
				call("greedy")
				time.Sleep(100 * ms)
			}
			return true
		})
	})
}

func TestSeveralLimitsWithRoomToSpareTakeOneRoundTrip(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := world{t, &mapStorage{delay: 10 * ms}}
		users, global := w.limiter(algorithms.NewFixedWindow(20, time.Hour), "users"), w.bucket(algorithms.NewFixedWindow(1000, time.Hour))
		global.Allow()
		began := time.Now()
		for i := range 50 {
			_, err := takeAll(t, 1, global, users.GetOrAdd(strconv.Itoa(i/5)))
			require.NoError(t, err)
		}
		assert.Equal(t, 50*10*ms, time.Since(began))
	})
}

// farAway adds a millisecond to each way of each call.
type farAway struct{ ratelimiter.Storage }

func (s farAway) Load(ctx context.Context, key string) (ratelimiter.Record, error) {
	time.Sleep(ms)
	defer time.Sleep(ms)
	return s.Storage.Load(ctx, key)
}

func (s farAway) Store(ctx context.Context, key string, prev ratelimiter.Record, value []byte, ttl time.Duration) (bool, error) {
	time.Sleep(ms)
	defer time.Sleep(ms)
	return s.Storage.Store(ctx, key, prev, value, ttl)
}

func TestTwentyProcessesOnOneKeyAllGetTheirTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := farAway{new(mapStorage)}
		var contended atomic.Int64
		race(20, func(int) bool {
			contended.Add(int64(500 - allowed(process(t, s, algorithms.NewFixedWindow(1e9, time.Hour)).GetOrAdd("key"), 500)))
			return true
		})
		assert.Less(t, contended.Load(), int64(10), "under 0.1%: the back-off is random, so a rare call runs out of time")
	})
}

func TestWritingBackChargesOnlyWhatStillCounts(t *testing.T) {
	everyOutage(t, func(t *testing.T, a algorithms.Algorithm, s *mapStorage, out *atomic.Bool) {
		b, other := process(t, s, template(t, a, 10, 10*time.Second)).GetOrAdd("key"), process(t, s, template(t, a, 10, 10*time.Second)).GetOrAdd("key")
		out.Store(true)
		for range 40 {
			time.Sleep(1300 * ms)
			b.Allow()
		}
		before := peek(t, b).Remaining
		out.Store(false)
		require.True(t, other.Allow(), "it comes first, so no charge can be dated before now")
		time.Sleep(500 * ms)
		after := peek(t, other)
		assert.InDelta(t, before-1, after.Remaining, 1)
		assert.LessOrEqual(t, after.ResetAfter, 20*time.Second)
	})
}

func TestALongOutageLeavesNoDebtOnASmallBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(mapStorage)
		b := process(t, s, algorithms.NewTokenBucket(36_000, time.Hour, 5)).GetOrAdd("key")
		s.down.Store(true)
		for range 500 {
			time.Sleep(125 * ms)
			require.True(t, b.Allow())
		}
		s.down.Store(false)
		time.Sleep(250 * ms)
		r := take(t, b, 1)
		assert.True(t, r.Allowed && !r.Degraded)
	})
}

func TestADegradedTakeIsRefundedAfterItWasWrittenBack(t *testing.T) {
	for _, a := range builtIn {
		bubble(t, a.Name(), func(t *testing.T) {
			s := new(mapStorage)
			b := process(t, s, template(t, a, 10, year)).GetOrAdd("key")
			s.down.Store(true)
			first := take(t, b, 5)
			time.Sleep(time.Second)
			take(t, b, 5)
			s.down.Store(false)
			time.Sleep(time.Second)
			require.Zero(t, peek(t, b).Remaining)
			require.NoError(t, b.Settle(t.Context(), first, 0))
			assert.Equal(t, 5, peek(t, b).Remaining)
		})
	}
}

func TestCloseWritesBackOrSaysThatItCouldNot(t *testing.T) {
	everyOutage(t, func(t *testing.T, a algorithms.Algorithm, s *mapStorage, out *atomic.Bool) {
		var reported atomic.Value
		lucky := process(t, s, template(t, a, 10, year))
		unlucky := newLimiter(t, template(t, a, 10, year), ratelimiter.Options{Storage: s, Name: "api", OnError: func(err error) { reported.Store(err.Error()) }})
		out.Store(true)
		assert.Equal(t, 4+3, allowed(lucky.GetOrAdd("key"), 4)+allowed(unlucky.GetOrAdd("key"), 3))
		require.NoError(t, unlucky.Close())
		assert.Contains(t, reported.Load(), "closed before")
		out.Store(false)
		require.NoError(t, lucky.Close())
		time.Sleep(time.Second) // for a probe that was under way
		assert.Equal(t, 6, peek(t, process(t, s, template(t, a, 10, year)).GetOrAdd("key")).Remaining)
	})
}

func TestASettlementDuringAnOutageIsWrittenBackOnce(t *testing.T) {
	everyOutage(t, func(t *testing.T, a algorithms.Algorithm, s *mapStorage, out *atomic.Bool) {
		l := newLimiter(t, template(t, a, 10, year), ratelimiter.Options{Storage: s, Name: "api", OnError: func(error) {}})
		other := process(t, s, template(t, a, 10, year))
		for _, actual := range []int{0, 1, 7} {
			key := strconv.Itoa(actual)
			b := l.GetOrAdd(key)
			taken := take(t, b, 4)
			take(t, other.GetOrAdd(key), 2) // which l does not see
			time.Sleep(time.Second)

			out.Store(true)
			assert.ErrorIs(t, b.Settle(t.Context(), taken, actual), ratelimiter.ErrStorage)
			require.NoError(t, b.Settle(t.Context(), taken, actual))
			assert.Equal(t, 10-actual, peek(t, b).Remaining)
			time.Sleep(3 * time.Minute) // the janitor runs
			take(t, b, 1)
			out.Store(false)
			time.Sleep(time.Second)

			require.NoError(t, b.Settle(t.Context(), taken, actual))
			assert.Equal(t, 10-actual-2-1, peek(t, other.GetOrAdd(key)).Remaining)
		}
	})
}

func TestATakeFromOneOutageIsRefundedInTheNext(t *testing.T) {
	everyOutage(t, func(t *testing.T, a algorithms.Algorithm, s *mapStorage, out *atomic.Bool) {
		b := process(t, s, template(t, a, 10, year)).GetOrAdd("key")
		out.Store(true)
		taken := take(t, b, 4)
		out.Store(false)
		time.Sleep(time.Second)
		out.Store(true)
		require.NoError(t, b.Settle(t.Context(), taken, 1))
		out.Store(false)
		time.Sleep(time.Second)
		assert.Equal(t, 9, peek(t, b).Remaining)
	})
}

// This is how a caller refunds when it has no receipt, as the service for Envoy does.
func TestARefundThatIsDatedToAnOutageIsWrittenBack(t *testing.T) {
	bubble(t, "fixed window", func(t *testing.T) {
		s := new(mapStorage)
		b := process(t, s, algorithms.NewFixedWindow(10, time.Hour)).GetOrAdd("key")
		take(t, b, 6)
		s.down.Store(true)
		time.Sleep(time.Second)
		receipt := take(t, b, 0)
		receipt.Cost = 4
		require.NoError(t, b.Settle(t.Context(), receipt, 0))
		s.down.Store(false)
		time.Sleep(time.Second)
		assert.Equal(t, 8, peek(t, b).Remaining)
	})
}

func TestARefundOfAnotherProcesssTakeDoesNotCancelTheTakesOfAnOutage(t *testing.T) {
	everyOutage(t, func(t *testing.T, a algorithms.Algorithm, s *mapStorage, out *atomic.Bool) {
		b, other := process(t, s, template(t, a, 10, year)).GetOrAdd("key"), process(t, s, template(t, a, 10, year)).GetOrAdd("key")
		taken := take(t, other, 4)
		out.Store(true)
		take(t, b, 1)
		take(t, b, 2)
		assert.ErrorIs(t, b.Settle(t.Context(), taken, 0), ratelimiter.ErrStorage)
		out.Store(false)
		time.Sleep(time.Second)
		assert.Equal(t, 7, peek(t, other).Remaining)
	})
}

func TestASettlementDoesNotShrinkWhatIsWrittenBack(t *testing.T) {
	bubble(t, "after reservations", func(t *testing.T) {
		s := new(mapStorage)
		b := process(t, s, algorithms.NewTokenBucket(1, time.Hour, 1)).GetOrAdd("key")
		s.down.Store(true)
		var last ratelimiter.Result
		for i := range 100 {
			last = reserve(t, b, 1, time.Duration(i)*time.Hour)
		}
		require.NoError(t, b.Settle(t.Context(), last, 2))
		s.down.Store(false)
		time.Sleep(time.Second)
		_, wait, err := process(t, s, algorithms.NewTokenBucket(1, time.Hour, 1)).GetOrAdd("key").Reserve(t.Context(), 1)
		require.NoError(t, err)
		assert.InDelta(t, 101*time.Hour, wait, float64(time.Second))
	})
	everyOutage(t, func(t *testing.T, a algorithms.Algorithm, s *mapStorage, out *atomic.Bool) {
		large := algorithms.Quota{Limit: 10_000, Per: year}
		b := process(t, s, template(t, a, 100, year)).GetOrAdd("key")
		out.Store(true)
		small := take(t, b, 1)
		take(t, b.WithQuota(large), 5000)
		require.NoError(t, b.Settle(t.Context(), small, 11))
		out.Store(false)
		time.Sleep(time.Second)
		assert.Equal(t, 10_000-5011, peek(t, process(t, s, template(t, a, 100, year)).GetOrAdd("key").WithQuota(large)).Remaining)
	})
}

func TestSettlementsThatMeetASilentStorageCountHere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, stalled := new(mapStorage), new(atomic.Bool)
		b := process(t, stallingWrites{s, stalled}, algorithms.NewFixedWindow(10_000, time.Hour)).GetOrAdd("key")
		var taken []ratelimiter.Result
		for range 10 {
			taken = append(taken, take(t, b, 1))
		}
		stalled.Store(true)
		race(10, func(i int) bool {
			return assert.ErrorIs(t, b.Settle(t.Context(), taken[i], 1000), ratelimiter.ErrStorage)
		})
		s.hung.Store(true)
		assert.False(t, take(t, b, 1).Allowed)
	})
}

func TestManyLimitsWaitOneTimeoutForASilentStorage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(mapStorage)
		var buckets []ratelimiter.Bucket
		for limit := range 5 {
			buckets = append(buckets, newLimiter(t, algorithms.NewFixedWindow(10+limit, day), ratelimiter.Options{Storage: s, OnError: func(error) {}}).GetOrAdd("key"))
		}
		s.hung.Store(true)
		began := time.Now()
		assert.Equal(t, 10, race(12, func(int) bool {
			rs, err := takeAll(t, 1, buckets...)
			return assert.NoError(t, err) && rs.Strictest().Allowed
		}))
		assert.Equal(t, 250*ms, time.Since(began))
	})
}
