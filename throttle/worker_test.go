package throttle_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimiter/ratelimiter/throttle"
)

// A timeline records when things happen, counted from its own start.
type timeline struct {
	start time.Time
	mu    sync.Mutex
	times []time.Duration
}

func newTimeline() *timeline { return &timeline{start: time.Now()} }

func (l *timeline) mark(context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.times = append(l.times, time.Since(l.start))
	return nil
}

func seconds(values ...float64) (times []time.Duration) {
	for _, v := range values {
		times = append(times, time.Duration(v*float64(time.Second)))
	}
	return times
}

func TestBadArgumentsPanicByName(t *testing.T) {
	for _, rate := range []float64{0, -1, math.NaN(), math.Inf(-1)} {
		why := fmt.Sprintf(": rate must be above zero (math.Inf(1) means unlimited), got %v", rate)
		assert.PanicsWithError(t, "throttle.NewWorker"+why, func() { throttle.NewWorker(rate, newTimeline().mark) })
		assert.PanicsWithError(t, "throttle.NewHTTPClient"+why, func() { throttle.NewHTTPClient(rate) })
	}
	assert.PanicsWithError(t, "throttle.NewWorker: fn must not be nil", func() { throttle.NewWorker(1, nil) })
}

func TestWorkerSpacesRunsEvenly(t *testing.T) {
	for rate, gap := range map[float64]time.Duration{
		1.0 / 3600: time.Hour, 0.5: 2 * time.Second, 2.5: 400 * time.Millisecond, 1e4: 100 * time.Microsecond, math.Inf(1): 0,
	} {
		synctest.Test(t, func(t *testing.T) {
			runs := newTimeline()
			worker := throttle.NewWorker(rate, runs.mark)
			var wg sync.WaitGroup
			for range 64 {
				wg.Go(func() {
					for range 3 {
						assert.NoError(t, worker.Do(t.Context()))
					}
				})
			}
			wg.Wait()
			assert.Len(t, runs.times, 64*3)
			for i, at := range runs.times {
				assert.Equal(t, time.Duration(i)*gap, at, "run %d at rate %v", i, rate)
			}
		})
	}
}

func TestWorkerSavesUpNoIdleTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runs := newTimeline()
		worker := throttle.NewWorker(1, runs.mark)
		time.Sleep(time.Hour)
		for range 3 {
			assert.NoError(t, worker.Do(t.Context()))
		}
		assert.Equal(t, seconds(3600, 3601, 3602), runs.times)
	})
}

func TestWorkerServesInOrderWhileSlowRunsOverlap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		worker := throttle.NewWorker(1, func(context.Context) error {
			time.Sleep(time.Minute)
			return nil
		})
		var wg sync.WaitGroup
		for i := range 100 {
			wg.Go(func() {
				assert.NoError(t, worker.Do(t.Context()))
				assert.Equal(t, time.Minute+time.Duration(i)*time.Second, time.Since(start))
			})
			synctest.Wait()
		}
		wg.Wait()
	})
}

func TestWorkerPassesOnContextAndError(t *testing.T) {
	failure := errors.New("failed")
	worker := throttle.NewWorker(1, func(ctx context.Context) error {
		assert.Same(t, t.Context(), ctx)
		return failure
	})
	assert.Same(t, failure, worker.Do(t.Context()))
}

// The bubble also fails the test if a wait leaves a goroutine behind.
func TestWaitsThatEndEarlyCostNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runs := newTimeline()
		worker := throttle.NewWorker(0.1, runs.mark)

		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		assert.ErrorIs(t, worker.Do(cancelled), context.Canceled)
		assert.NoError(t, worker.Do(t.Context()))

		hopeless, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.ErrorIs(t, worker.Do(hopeless), context.DeadlineExceeded)
		assert.Zero(t, time.Since(runs.start))

		impatient, cancel := context.WithCancel(t.Context())
		time.AfterFunc(3*time.Second, cancel)
		for range 100 {
			go func() {
				assert.ErrorIs(t, worker.Do(impatient), context.Canceled)
				assert.Equal(t, 3*time.Second, time.Since(runs.start))
			}()
		}
		synctest.Wait()
		assert.NoError(t, worker.Do(t.Context()))
		assert.Equal(t, seconds(0, 10), runs.times)
	})
}
