package requestlimit_test

import (
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/requestlimit"
)

const right, wrong = 0, 1

func isWrong(outcome int) bool { return outcome == wrong }

// logins allows 3 failures in 10 minutes, and then blocks for an hour.
func logins(t *testing.T) (*limits, ratelimiter.Bucket) {
	l := inTenMinutes(t, 3)
	return newLimits(t, options{}, limit{Limiter: l, Count: isWrong, Block: time.Hour, MaxBlock: 3 * time.Hour}), l.GetOrAdd("")
}

// try makes one login for each outcome, and reports whether the last was let through.
func try(t *testing.T, ls *limits, outcomes ...int) (allowed bool) {
	for _, outcome := range outcomes {
		d := ls.Admit(t.Context(), job{})
		d.SetOutcome(outcome)
		d.Finish()
		allowed = d.Allowed
	}
	return allowed
}

func blockOf(t *testing.T, b ratelimiter.Bucket) time.Duration {
	d, err := b.BlockedFor(t.Context())
	require.NoError(t, err)
	return d
}

func TestTheFailureThatUsesUpTheAllowanceStartsTheBlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ls, key := logins(t)
		assert.True(t, try(t, ls, wrong, wrong, right, right))
		assert.Zero(t, blockOf(t, key))
		assert.True(t, try(t, ls, wrong))
		assert.Equal(t, time.Hour, blockOf(t, key))
		time.Sleep(59 * time.Minute)
		assert.False(t, try(t, ls, right))
		assert.Equal(t, time.Minute, blockOf(t, key))
	})
}

func TestBlocksGrowUntilAReset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ls, key := logins(t)
		for _, hours := range []time.Duration{1, 2, 3, 3} {
			assert.True(t, try(t, ls, wrong, wrong, wrong))
			assert.Equal(t, hours*time.Hour, blockOf(t, key))
			time.Sleep((hours + 2) * time.Hour)
		}
		require.NoError(t, key.Reset(t.Context()))
		try(t, ls, wrong, wrong, wrong)
		assert.Equal(t, time.Hour, blockOf(t, key))
	})
}

func TestGoingOverStartsABlockThatGrowsWhereEveryRequestCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var blocks []time.Duration
		ls := newLimits(t, options{}, limit{
			Limiter: inTenMinutes(t, 1), Block: time.Hour, MaxBlock: 24 * time.Hour,
			OnBlock: func(_ string, d time.Duration) { blocks = append(blocks, d) },
		})
		for _, want := range []time.Duration{time.Hour, 2 * time.Hour} {
			assert.True(t, try(t, ls, right))
			assert.Equal(t, want, ls.Admit(t.Context(), job{}).Result.RetryAfter)
			assert.False(t, try(t, ls, right))
			time.Sleep(want)
		}
		assert.Equal(t, []time.Duration{time.Hour, 2 * time.Hour}, blocks)
	})
}

func TestAnAllowanceThatHasNoRoomForAnotherTryIsUsedUp(t *testing.T) {
	l := inTenMinutes(t, 5)
	try(t, newLimits(t, options{}, limit{Limiter: l, Cost: func(job) int { return 2 }, Count: isWrong, Block: time.Hour}), wrong, wrong)
	assert.Positive(t, blockOf(t, l.GetOrAdd("")))
}

func TestARequestThatNeverEndsPutsNoBlockOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ls, key := logins(t)
		stream := ls.Admit(t.Context(), job{})
		defer stream.Finish()
		time.Sleep(time.Hour)
		try(t, ls, wrong, wrong, wrong)
		assert.Equal(t, time.Hour, blockOf(t, key))
	})
}

func TestARequestWithNoOutcomeStartsNoBlock(t *testing.T) {
	ls, key := logins(t)
	try(t, ls, wrong, wrong)
	d := ls.Admit(t.Context(), job{})
	d.Finish()
	assert.False(t, try(t, ls, right))
	assert.Zero(t, blockOf(t, key))
}

// Whatever the order in which overlapping logins begin and end, the key is blocked once three have failed, and not before.
func TestOnlyFailuresAddUpToABlock(t *testing.T) {
	random, blocked := rand.New(rand.NewPCG(1, 2)), 0
	for range 300 {
		ls, key := logins(t)
		var open []requestlimit.Decision
		for step, failures := 0, 0; step < 20; step++ {
			if d := new(requestlimit.Decision); len(open) == 0 || random.IntN(2) == 0 {
				if *d = ls.Admit(t.Context(), job{}); d.Allowed {
					open = append(open, *d)
				}
			} else {
				i, outcome := random.IntN(len(open)), random.IntN(2)
				open[i].SetOutcome(outcome)
				open[i].Finish()
				open, failures = append(open[:i], open[i+1:]...), failures+outcome
			}
			require.Equal(t, failures == 3, blockOf(t, key) > 0)
		}
		if blockOf(t, key) > 0 {
			blocked++
		}
	}
	assert.InDelta(t, 200, blocked, 90)
}

func TestAFloodOfGuessesIsBlocked(t *testing.T) {
	for range 50 {
		blocks := make(chan time.Duration, 100)
		ls := newLimits(t, options{}, limit{
			Limiter: inTenMinutes(t, 3), Count: isWrong, Block: time.Hour, MaxBlock: 3 * time.Hour,
			OnBlock: func(_ string, d time.Duration) { blocks <- d },
		})
		var guessers sync.WaitGroup
		for range 8 {
			guessers.Go(func() { try(t, ls, wrong, wrong, wrong, wrong) })
		}
		guessers.Wait()
		require.NotEmpty(t, blocks)
		require.InDelta(t, time.Hour, <-blocks, float64(time.Minute))
	}
}

func TestAShadowLeavesNoBlockBehind(t *testing.T) {
	for name, shadow := range map[string]struct{ all, one, counts bool }{
		"all limits": {all: true}, "one limit": {one: true}, "one that counts failures": {one: true, counts: true},
	} {
		t.Run(name, func(t *testing.T) {
			l, refusals := limiterOf(t, algorithms.NewFixedWindow(2, time.Hour)), 0
			trial := limit{Limiter: l, Block: 24 * time.Hour, Shadow: shadow.one}
			if shadow.counts {
				trial.Count = isWrong
			}
			ls := newLimits(t, options{Shadow: shadow.all, OnRefused: func(job, requestlimit.Decision) { refusals++ }}, trial)
			assert.True(t, try(t, ls, wrong, wrong, wrong, wrong))
			assert.Equal(t, 2, refusals)
			assert.True(t, l.GetOrAdd("").WithQuota(algorithms.Quota{Limit: 100, Per: time.Hour}).Allow())
		})
	}
}
