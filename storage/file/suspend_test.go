package file_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/internal/core/clock"
)

func TestAFileThatIsOpenedAfterASuspendKeepsItsTimes(t *testing.T) {
	original := clock.SystemClock()
	t.Cleanup(func() { clock.SetSystemClock(original) })
	for _, step := range []time.Duration{54 * time.Hour, -54 * time.Hour} { // the second is a clock that was set back
		synctest.Test(t, func(t *testing.T) {
			clock.SetSystemClock(new(clock.ClockSteps))
			clock.SystemClock().Observe(clock.Now(), clock.Now()+int64(step))
			path := newPath(t)
			s := open(t, path, 0)
			take(t, daily(t, s, 1).GetOrAdd("key"), 1)
			require.NoError(t, s.Close())

			b := daily(t, open(t, path, 0), 1).GetOrAdd("key")
			time.Sleep(day - time.Second)
			assert.False(t, b.Allow(), step)
			time.Sleep(time.Second)
			assert.True(t, b.Allow(), step)
		})
	}
}
