package file_test

import (
	"bytes"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/storage/file"
)

// own is a user's algorithm, and one that cannot be a map's key.
type own struct {
	algorithms.FixedWindow
	_ []int
}

func (own) Name() string { return "own" }

// counting is a Cloner that allows three calls.
type counting struct{ calls byte }

func (c *counting) Allow() bool                    { c.calls++; return c.calls <= 3 }
func (*counting) Clone() ratelimiter.Limiter       { return new(counting) }
func (c *counting) MarshalBinary() ([]byte, error) { return []byte{c.calls}, nil }
func (c *counting) UnmarshalBinary(b []byte) error { c.calls = b[0]; return nil }

// history applies each verb to a key of its own, in two steps, so that the second must supersede what was saved.
func history(t *testing.T, l *ratelimiter.BucketLimiter) (keys []string) {
	ctx, weekly := t.Context(), algorithms.Quota{Limit: 3, Per: 7 * day}
	keys = []string{"taken", "allowed", "together", "blocked", "reset", "refunded", "settled", "periods", "again", "untouched"}
	taken := map[string]ratelimiter.Result{}
	for _, key := range keys {
		taken[key] = take(t, l.GetOrAdd(key), 4)
	}
	aSecondPasses()
	take(t, l.GetOrAdd("taken"), 6)
	require.True(t, l.GetOrAdd("allowed").Allow())
	_, err := ratelimiter.TakeAll(ctx, ratelimiter.Charge{Bucket: l.GetOrAdd("together"), Cost: 2}, ratelimiter.Charge{Bucket: l.GetOrAdd("again"), Cost: 1})
	require.NoError(t, err)
	require.NoError(t, l.GetOrAdd("blocked").Block(ctx, 3*day))
	require.NoError(t, l.GetOrAdd("reset").Reset(ctx))
	require.NoError(t, l.GetOrAdd("refunded").Settle(ctx, taken["refunded"], 0))
	require.NoError(t, l.GetOrAdd("settled").Settle(ctx, taken["settled"], 7))
	take(t, l.GetOrAdd("periods").WithQuota(weekly), 2)
	require.NoError(t, l.GetOrAdd("again").Reset(ctx))
	take(t, l.GetOrAdd("again"), 3)
	return keys
}

func TestARestartChangesNoAnswer(t *testing.T) {
	quota := algorithms.Quota{Limit: 10, Per: day}
	users, err := algorithms.New(own{}, quota)
	require.NoError(t, err)
	for name, template := range map[string]ratelimiter.Limiter{
		"rate":     rate.NewLimiter(rate.Every(time.Hour), 10),
		"fixed":    algorithms.NewFixedWindow(10, day),
		"log":      algorithms.NewSlidingWindowLog(10, day),
		"counter":  algorithms.NewSlidingWindowCounter(10, day),
		"calendar": algorithms.NewCalendarWindow(10, algorithms.Month, time.Date(1999, 1, 31, 9, 0, 0, 0, time.FixedZone("", 3600))),
		"own":      users,
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				path := newPath(t)
				s := open(t, path, 0)
				l := newLimiter(t, s, "", template)
				keys := history(t, l)
				aSecondPasses()
				answers := func(l *ratelimiter.BucketLimiter) (all []ratelimiter.Result) {
					for _, key := range keys {
						all = append(all, peek(t, l.GetOrAdd(key)), peek(t, l.GetOrAdd(key).WithQuota(algorithms.Quota{Limit: 3, Per: 7 * day})))
					}
					return all
				}
				assert.Equal(t, answers(l), answers(newLimiter(t, open(t, copyOf(t, path), 0), "", template)), "after a crash")

				take(t, l.GetOrAdd("untouched"), 1)
				before := answers(l)
				require.NoError(t, s.Close())
				s = open(t, path, 0)
				l = newLimiter(t, s, "", template)
				assert.Equal(t, before, answers(l), "after Close")

				require.NoError(t, l.GetOrAdd("taken").Reset(t.Context()))
				take(t, l.GetOrAdd("allowed"), 1)
				before = answers(l)
				require.NoError(t, s.Close())
				assert.Equal(t, before, answers(newLimiter(t, open(t, path, 0), "", template)), "after changes to loaded keys")
			})
		})
	}
}

func TestAShortLivedStateSupersedesASavedOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, template := newPath(t), rate.NewLimiter(1, 1000)
		b := newLimiter(t, open(t, path, 0), "", template).GetOrAdd("a")
		taken := take(t, b, 1000)
		aSecondPasses()
		require.NoError(t, b.Settle(t.Context(), taken, 20))
		aSecondPasses()
		assert.Equal(t, 982, peek(t, newLimiter(t, open(t, copyOf(t, path), 0), "", template).GetOrAdd("a")).Remaining)

		expired := copyOf(t, path)
		time.Sleep(time.Minute)
		assert.Zero(t, open(t, expired, 0).Stats().Keys)
	})
}

func TestARestartFreesPlacesInFlightAndKeepsBlocks(t *testing.T) {
	for _, wrapped := range []bool{false, true} {
		path := newPath(t)
		start := func() (*ratelimiter.BucketLimiter, func() error) {
			s := open(t, path, 0)
			if wrapped {
				return newLimiter(t, struct{ ratelimiter.Storage }{s}, "jobs", algorithms.NewInFlight(2, time.Hour)), s.Close
			}
			return newLimiter(t, s, "jobs", algorithms.NewInFlight(2, time.Hour)), s.Close
		}
		l, stop := start()
		take(t, l.GetOrAdd("busy"), 2)
		take(t, l.GetOrAdd("blocked"), 1)
		require.NoError(t, l.GetOrAdd("blocked").Block(t.Context(), time.Hour))
		require.NoError(t, stop())

		l, _ = start()
		take(t, l.GetOrAdd("busy"), 2)
		assert.True(t, peek(t, l.GetOrAdd("blocked")).Blocked)
	}
}

func TestARestartKeepsClones(t *testing.T) {
	path := newPath(t)
	for _, want := range []bool{true, true, true, false} {
		s := open(t, path, 0)
		assert.Equal(t, want, newLimiter(t, s, "", new(counting)).GetOrAdd("a").Allow())
		require.NoError(t, s.Close())
	}
}

func TestAFloodHurtsOnlyItsOwnGroupAcrossARestart(t *testing.T) {
	const maxKeys = 400
	path := newPath(t)
	run := func(prefix string, keys int) (passed int) {
		s := open(t, path, maxKeys)
		l, err := ratelimiter.New(algorithms.NewFixedWindow(1, day), ratelimiter.Options{
			Storage: s, KeyGroup: func(key string) string { return key[:2] }, OnError: func(error) {},
		})
		require.NoError(t, err)
		for i := range keys {
			if l.GetOrAdd(prefix + strconv.Itoa(i)).Allow() {
				passed++
			}
		}
		require.NoError(t, s.Close())
		return passed
	}
	assert.Equal(t, 350, run("f:", maxKeys))
	assert.Zero(t, run("f:", 2*maxKeys))
	assert.Equal(t, 20, run("g:", 20))
	assert.Zero(t, run("g:", 20)+run("f:", maxKeys))
}

func TestShortLimitsAndBlocksSurviveARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		login := func(s *file.Storage) *ratelimiter.BucketLimiter {
			return newLimiter(t, s, "login", algorithms.NewSlidingWindowLog(5, time.Minute))
		}
		path := newPath(t)
		s := open(t, path, 0)
		take(t, login(s).GetOrAdd("guesser"), 5)
		require.NoError(t, login(s).GetOrAdd("blocked").Block(t.Context(), 30*time.Second))
		aSecondPasses()
		assert.Equal(t, 29*time.Second, peek(t, login(open(t, copyOf(t, path), 0)).GetOrAdd("blocked")).RetryAfter, "after a crash")

		for range 3 {
			require.NoError(t, s.Close())
			s = open(t, path, 0)
			assert.Equal(t, 59*time.Second, peek(t, login(s).GetOrAdd("guesser")).RetryAfter)
			assert.Equal(t, 29*time.Second, peek(t, login(s).GetOrAdd("blocked")).RetryAfter)
		}
	})
}

// These values make a snapshot take three steps, and each spans several segments.
func TestACrashBetweenTheStepsOfASnapshot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keys = 200
		path, value := newPath(t), bytes.Repeat([]byte("v"), 50_000)
		s := open(t, path, 0)
		for i := range keys {
			_, err := s.Store(t.Context(), strconv.Itoa(i), ratelimiter.Record{}, value, 0)
			require.NoError(t, err)
		}
		for step := range 4 {
			for i := range 10 {
				require.NoError(t, s.Delete(t.Context(), strconv.Itoa(10*step+i)))
			}
			time.Sleep(250 * time.Millisecond)
			synctest.Wait()
			crashed := open(t, copyOf(t, path), 0)
			assert.Equal(t, keys-10*(step+1), crashed.Stats().Keys)
			last, err := crashed.Load(t.Context(), strconv.Itoa(keys-1))
			require.NoError(t, err)
			assert.True(t, bytes.Equal(value, last.Value))
		}
	})
}
