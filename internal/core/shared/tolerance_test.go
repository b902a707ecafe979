package shared_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/core/shared"
)

// The limit and the share of a tolerant fleet.
const (
	largeLimit = 1000
	onePercent = 0.01
	share      = 10
)

type tolerantFleet struct {
	*testing.T
	server    *server
	driver    string
	template  ratelimiter.Limiter
	processes []tolerantProcess
}

type tolerantProcess struct {
	*ratelimiter.BucketLimiter
	link   *link
	engine *shared.Engine
}

func newTolerantFleet(t *testing.T, driver string, a algorithms.Algorithm, q algorithms.Quota, size int) *tolerantFleet {
	template, err := algorithms.New(a, q)
	require.NoError(t, err)
	f := &tolerantFleet{T: t, server: newServer(), driver: driver, template: template}
	for range size {
		f.processes = append(f.processes, f.start(onePercent))
	}
	return f
}

func (f *tolerantFleet) start(tolerance float64) tolerantProcess {
	l := &link{server: f.server, delay: time.Millisecond, random: rand.New(rand.NewPCG(uint64(len(f.processes)), 0))}
	s := l.storage(f.driver)
	limiter, err := ratelimiter.New(f.template, ratelimiter.Options{Storage: s, Name: "api", Tolerance: tolerance, OnError: func(error) {}})
	require.NoError(f, err)
	f.Cleanup(func() { assert.NoError(f, limiter.Close()) })
	return tolerantProcess{limiter, l, s.engine}
}

// stored is how much the storage counts against a key, even beyond its limit.
func (f *tolerantFleet) stored(key string) int {
	const huge = 10 * largeLimit
	r, err := f.start(0).GetOrAdd(key).WithQuota(algorithms.Quota{Limit: huge, Per: ages}).Peek(f.Context())
	require.NoError(f, err)
	return huge - r.Remaining
}

// drain takes until it is refused.
func drain(b ratelimiter.Bucket) (admitted int) {
	for b.Allow() {
		admitted++
	}
	return admitted
}

func forEachDriverAndAlgorithm(t *testing.T, test func(*testing.T, string, algorithms.Algorithm)) {
	for _, driver := range drivers {
		for _, a := range rateAlgorithms {
			t.Run(driver+"/"+a.Name(), func(t *testing.T) {
				t.Parallel()
				synctest.Test(t, func(t *testing.T) { test(t, driver, a) })
			})
		}
	}
}

var lasting = algorithms.Quota{Limit: largeLimit, Per: ages}

// Each process sees the key unused, and they then drain it one after another.
func TestTheWorstOrderAdmitsAtMostTheLimitAndAShareEach(t *testing.T) {
	forEachDriverAndAlgorithm(t, func(t *testing.T, driver string, a algorithms.Algorithm) {
		const size = 50
		f, admitted := newTolerantFleet(t, driver, a, lasting, size), 0
		for _, p := range f.processes {
			_, err := p.GetOrAdd("key").Peek(t.Context())
			require.NoError(t, err)
		}
		for _, p := range f.processes {
			admitted += drain(p.GetOrAdd("key"))
		}
		assert.LessOrEqual(t, admitted, largeLimit+size*share)
		assert.Greater(t, admitted, largeLimit+size*share/2, "this order comes near the bound")
		time.Sleep(time.Second)
		assert.Equal(t, admitted, f.stored("key"), "every charge is counted, once")
	})
}

func TestOneProcessAdmitsExactlyTheLimit(t *testing.T) {
	forEachDriverAndAlgorithm(t, func(t *testing.T, driver string, a algorithms.Algorithm) {
		f := newTolerantFleet(t, driver, a, lasting, 1)
		var admitted atomic.Int64
		var callers sync.WaitGroup
		for range 16 {
			callers.Go(func() { admitted.Add(int64(drain(f.processes[0].GetOrAdd("key")))) })
		}
		callers.Wait()
		assert.EqualValues(t, largeLimit, admitted.Load())
	})
}

// run has each process call at random times, until the fleet has offered about so many calls in that time.
func (f *tolerantFleet) run(calls int, length time.Duration) int {
	var admitted atomic.Int64
	var callers sync.WaitGroup
	gap := float64(length) * float64(len(f.processes)) / float64(calls)
	for i, p := range f.processes {
		random := rand.New(rand.NewPCG(uint64(i), 1))
		callers.Go(func() {
			for end := time.Now().Add(length); ; {
				time.Sleep(time.Duration(random.ExpFloat64() * gap))
				if time.Now().After(end) {
					return
				}
				callers.Go(func() {
					if p.GetOrAdd("key").Allow() {
						admitted.Add(1)
					}
				})
			}
		})
	}
	callers.Wait()
	return int(admitted.Load())
}

// With -v it prints the figures of docs/storages.md.
func TestASteadyFleetOvershootsFarLessThanItMay(t *testing.T) {
	for _, size := range []int{4, 16, 50} {
		for _, length := range []time.Duration{time.Minute, 10 * time.Second, time.Second} {
			t.Run(fmt.Sprint(size, " processes, ", length), func(t *testing.T) {
				t.Parallel()
				synctest.Test(t, func(t *testing.T) {
					admitted := newTolerantFleet(t, "journal", algorithms.FixedWindow{}, lasting, size).run(2*largeLimit, length)
					t.Logf("twice the limit is offered, and %d of %d admitted", admitted, largeLimit)
					assert.GreaterOrEqual(t, admitted, largeLimit)
					assert.LessOrEqual(t, admitted, largeLimit+size*share/2)
				})
			})
		}
	}
}

// What one process admits beyond the limit is owed, so it is not gained again in each period.
func TestAFleetKeepsToTheRateOverManyPeriods(t *testing.T) {
	for _, a := range []algorithms.Algorithm{algorithms.TokenBucket{}, algorithms.SlidingWindowCounter{}, algorithms.SlidingWindowLog{}} {
		t.Run(a.Name(), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				const size, periods = 16, 6
				f := newTolerantFleet(t, "journal", a, algorithms.Quota{Limit: largeLimit, Per: 10 * time.Second}, size)
				admitted := f.run(2*periods*largeLimit, periods*10*time.Second)
				t.Log(admitted)
				allowance := periods * largeLimit
				if a == (algorithms.TokenBucket{}) { // it starts full
					allowance += largeLimit
				}
				assert.InEpsilon(t, allowance, admitted, 0.1)
				assert.LessOrEqual(t, admitted, allowance+size*share)
			})
		})
	}
}

func TestAnOutageLosesNoChargeThatWentEarly(t *testing.T) {
	forEachDriverAndAlgorithm(t, func(t *testing.T, driver string, a algorithms.Algorithm) {
		f := newTolerantFleet(t, driver, a, lasting, 4)
		admitted := f.run(largeLimit/4, time.Second)
		for _, p := range f.processes {
			p.link.setOutage(refused)
		}
		admitted += f.run(largeLimit/4, 5*time.Second)
		for _, p := range f.processes {
			assert.True(t, take(t, p.GetOrAdd("key")).Degraded, "an outage is not hidden")
			admitted++
			p.link.heal()
		}
		time.Sleep(time.Second)
		assert.Equal(t, admitted, f.stored("key"))
		admitted += f.run(2*largeLimit, time.Second)
		assert.LessOrEqual(t, admitted, largeLimit+4*share)
	})
}

func TestFailClosedAdmitsOnlyAShareInAnOutage(t *testing.T) {
	for _, outage := range []fault{refused, silent} {
		synctest.Test(t, func(t *testing.T) {
			l := linkTo(newServer(), time.Millisecond)
			limiter, err := ratelimiter.New(algorithms.NewFixedWindow(largeLimit, ages), ratelimiter.Options{
				Storage: l.storage("journal"), Name: "api", Tolerance: onePercent, OnFailure: ratelimiter.FailClosed, OnError: func(error) {},
			})
			require.NoError(t, err)
			defer limiter.Close()
			l.setOutage(outage)
			admitted := 0
			for range 100 {
				admitted += drain(limiter.GetOrAdd("key"))
				time.Sleep(100 * time.Millisecond)
			}
			assert.LessOrEqual(t, admitted, share)
		})
	}
}

func TestACallWithinItsShareDoesNotWait(t *testing.T) {
	forEachDriverAndAlgorithm(t, func(t *testing.T, driver string, a algorithms.Algorithm) {
		f := newTolerantFleet(t, driver, a, lasting, 1)
		p, ctx, began := f.processes[0], t.Context(), time.Now()
		b := p.GetOrAdd("key")
		taken, err := b.Take(ctx, 2)
		require.NoError(t, err)
		assert.False(t, taken.Degraded)
		assert.Equal(t, largeLimit-2, taken.Remaining)
		require.NoError(t, b.Settle(ctx, taken, 3))
		assert.True(t, b.Allow())
		require.NoError(t, b.Wait(ctx))
		rs, err := ratelimiter.TakeAll(ctx, ratelimiter.Charge{Bucket: b, Cost: 1}, ratelimiter.Charge{Bucket: p.GetOrAdd("other"), Cost: 1})
		require.NoError(t, err)
		require.True(t, rs.Strictest().Allowed)
		taken, err = b.Take(ctx, 2)
		require.NoError(t, err)
		require.NoError(t, b.Settle(ctx, taken, 0))
		assert.Zero(t, time.Since(began))

		_, err = b.Take(ctx, share+1)
		require.NoError(t, err)
		assert.Positive(t, time.Since(began), "a cost above the share waits")
		require.True(t, b.Allow())
		require.NoError(t, p.Close())
		assert.Equal(t, 3+1+1+1+share+1+1, f.stored("key"))
		assert.Equal(t, 1, f.stored("other"))
	})
}

func TestAnotherProcessesBlockShowsWithinASecond(t *testing.T) {
	for _, driver := range drivers {
		synctest.Test(t, func(t *testing.T) {
			f := newTolerantFleet(t, driver, algorithms.TokenBucket{}, lasting, 2)
			b := f.processes[0].GetOrAdd("key")
			require.True(t, b.Allow())
			time.Sleep(100 * time.Millisecond)
			require.NoError(t, f.processes[1].GetOrAdd("key").Block(t.Context(), time.Hour))
			require.True(t, b.Allow())
			time.Sleep(time.Second)
			assert.True(t, take(t, b).Blocked)

			require.NoError(t, f.processes[1].GetOrAdd("key").Reset(t.Context()))
			assert.True(t, b.Allow(), "a refusal asks the storage")
		})
	}
}

func TestCallersWaitWhenKeysComeFasterThanTheStorageTakesThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keys = 30_000
		f := newTolerantFleet(t, "journal", algorithms.FixedWindow{}, lasting, 1)
		p, began := f.processes[0], time.Now()
		for i := range keys {
			require.True(t, p.GetOrAdd(strconv.Itoa(i)).Allow())
		}
		assert.Positive(t, time.Since(began))
		assert.Less(t, p.engine.Stats().Outboxes, keys/4)
		require.NoError(t, p.Close())
		assert.Len(t, f.server.records, keys)
	})
}

func TestALoweredQuotaSlowsTheRefill(t *testing.T) {
	admittedAt := func(tolerance float64) (admitted int) {
		synctest.Test(t, func(t *testing.T) {
			f := newTolerantFleet(t, "journal", algorithms.TokenBucket{}, algorithms.Quota{Limit: 6 * largeLimit, Per: time.Minute}, 0)
			b := f.start(tolerance).GetOrAdd("key")
			_, err := b.Take(t.Context(), 100)
			require.NoError(t, err)
			for end := time.Now().Add(time.Minute); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
				if b.WithQuota(algorithms.Quota{Limit: largeLimit, Per: time.Minute}).Allow() {
					admitted++
				}
			}
		})
		return admitted
	}
	assert.InDelta(t, admittedAt(0), admittedAt(onePercent), share)
}

func TestASlowRefundFindsItsTake(t *testing.T) {
	forEachDriverAndAlgorithm(t, func(t *testing.T, driver string, a algorithms.Algorithm) {
		const takes = 100
		f := newTolerantFleet(t, driver, a, lasting, 1)
		b := f.processes[0].GetOrAdd("key")
		var results []ratelimiter.Result
		for range takes {
			r, err := b.Take(t.Context(), 5)
			require.NoError(t, err)
			results = append(results, r)
			time.Sleep(time.Second)
		}
		for _, r := range results {
			require.NoError(t, b.Settle(t.Context(), r, 1))
		}
		time.Sleep(time.Second)
		assert.Equal(t, takes, f.stored("key"))
	})
}

func TestALimiterThatIsDroppedStillWritesItsCharges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newTolerantFleet(t, "update", algorithms.FixedWindow{}, lasting, 0)
		limiter, err := ratelimiter.New(f.template, ratelimiter.Options{Storage: linkTo(f.server, time.Millisecond), Name: "api", Tolerance: onePercent})
		require.NoError(t, err)
		for range 3 {
			require.True(t, limiter.GetOrAdd("key").Allow())
			time.Sleep(10 * time.Millisecond)
		}
		runtime.GC()
		runtime.GC()
		runtime.GC()
		time.Sleep(time.Second)
		assert.Equal(t, 3, f.stored("key"))
	})
}

func TestWhatAClosedLimiterCouldNotWriteIsLeftToTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newTolerantFleet(t, "journal", algorithms.FixedWindow{}, lasting, 0)
		l := linkTo(f.server, time.Millisecond)
		s := l.storage("journal")
		stays, leaves := limiterOn(t, s, largeLimit), limiterOn(t, s, largeLimit)
		l.setOutage(refused)
		take(t, stays.GetOrAdd("key"))
		take(t, leaves.GetOrAdd("key"))
		require.NoError(t, leaves.Close())
		l.heal()
		time.Sleep(time.Second)
		assert.Equal(t, 2, f.stored("key"))
	})
}
