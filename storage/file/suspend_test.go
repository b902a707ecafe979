package file_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/core/clock"
)

// newProcess starts with its two clocks equal, and returns the system's.
func newProcess(t *testing.T) *clock.SystemClock {
	original := clock.System
	t.Cleanup(func() { clock.System = original })
	clock.System = new(clock.SystemClock)
	return clock.System
}

func TestUsageAndBlocksSurviveARestartAfterASuspend(t *testing.T) {
	const suspend = 54 * time.Hour
	for _, a := range []algorithms.Algorithm{
		algorithms.TokenBucket{}, algorithms.FixedWindow{}, algorithms.SlidingWindowLog{}, algorithms.SlidingWindowCounter{}, algorithms.CalendarWindow{},
	} {
		synctest.Test(t, func(t *testing.T) {
			template, err := algorithms.New(a, algorithms.Quota{Limit: 5, Per: algorithms.Day})
			require.NoError(t, err)
			system, path := newProcess(t), newPath(t)
			s := open(t, path, 0)
			l := newLimiter(t, s, "", template)
			system.SetOffset(suspend)
			for range 3 {
				require.True(t, l.GetOrAdd("used").Allow())
				time.Sleep(time.Second)
			}
			require.NoError(t, l.GetOrAdd("blocked").Block(t.Context(), time.Hour))
			require.NoError(t, s.Close())

			newProcess(t)
			time.Sleep(suspend)
			l = newLimiter(t, open(t, path, 0), "", template)
			assert.Equal(t, 3, peek(t, l.GetOrAdd("used")).Used, a.Name())
			assert.Equal(t, time.Hour, peek(t, l.GetOrAdd("blocked")).RetryAfter, a.Name())
		})
	}
}

func TestNoKeyWaitsForAClockThatWasSetBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		system, path, template := newProcess(t), newPath(t), algorithms.NewTokenBucket(1, time.Hour, 1)
		s := open(t, path, 0)
		b := newLimiter(t, s, "", template).GetOrAdd("key")
		take(t, b, 1)
		system.SetOffset(-day)
		time.Sleep(time.Hour)
		take(t, b, 1)
		require.NoError(t, s.Close())

		b = newLimiter(t, open(t, path, 0), "", template).GetOrAdd("key")
		time.Sleep(time.Hour - 1)
		assert.False(t, b.Allow())
		time.Sleep(time.Nanosecond)
		assert.True(t, b.Allow())
	})
}

func TestAFileWatchesTheSystemClockWithoutACalendarWindow(t *testing.T) {
	system := newProcess(t)
	system.SetOffset(day) // which a look at the real clock corrects
	daily(t, open(t, newPath(t), 0), 1)
	assert.Less(t, time.Duration(system.Offset()), time.Hour)
}
