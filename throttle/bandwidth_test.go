package throttle_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/throttle"
)

func byteBucket(t *testing.T, template ratelimiter.Limiter) ratelimiter.Bucket {
	l, err := ratelimiter.New(template, ratelimiter.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return l.GetOrAdd("user")
}

func bytesCharged(t *testing.T, b ratelimiter.Bucket) int {
	r, err := b.Peek(t.Context())
	require.NoError(t, err)
	return r.Limit - r.Remaining
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func wholeBuffer(p []byte) (int, error) { return len(p), nil }

// An opener returns the Read or Write of a new stream.
type opener func(context.Context, ratelimiter.Bucket) func([]byte) (int, error)

// eachDirection gives a test the Read of an endless source, and then the Write to a bottomless target.
func eachDirection(t *testing.T, name string, test func(t *testing.T, open opener)) {
	for direction, open := range map[string]opener{
		"read": func(ctx context.Context, b ratelimiter.Bucket) func([]byte) (int, error) {
			return throttle.NewReader(ctx, readerFunc(wholeBuffer), b).Read
		},
		"write": func(ctx context.Context, b ratelimiter.Bucket) func([]byte) (int, error) {
			return throttle.NewWriter(ctx, writerFunc(wholeBuffer), b).Write
		},
	} {
		t.Run(direction+" "+name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, open) }) })
	}
}

func pump(move func([]byte) (int, error), buffer, total int) (moved int, err error) {
	for p := make([]byte, buffer); moved < total && err == nil; {
		var n int
		n, err = move(p[:min(buffer, total-moved)])
		moved += n
	}
	return moved, err
}

func TestAnyBufferMovesAtTheRateWhateverTheBurst(t *testing.T) {
	for _, c := range []struct{ rate, burst, buffer int }{
		{1000, 1, 32 << 10}, {1000, 1000, 1}, {1e6, 4096, 1 << 20}, {1e6, 1e6, 100}, {5e8, 5e7, 32 << 10},
	} {
		eachDirection(t, fmt.Sprint(c), func(t *testing.T, open opener) {
			start := time.Now()
			_, err := pump(open(t.Context(), byteBucket(t, algorithms.NewTokenBucket(c.rate, time.Second, c.burst))), c.buffer, c.burst+2*c.rate)
			require.NoError(t, err)
			assert.GreaterOrEqual(t, time.Since(start), 2*time.Second)
			assert.LessOrEqual(t, time.Since(start), 2010*time.Millisecond)
		})
	}
}

func TestAStreamUsesAllOfAWindow(t *testing.T) {
	eachDirection(t, "", func(t *testing.T, open opener) {
		start := time.Now()
		_, err := pump(open(t.Context(), byteBucket(t, algorithms.NewFixedWindow(1003, time.Second))), 77, 5*1003)
		require.NoError(t, err)
		assert.Equal(t, 4*time.Second, time.Since(start))
	})
}

func TestStreamsShareAKeyEvenlyWhateverTheirBuffers(t *testing.T) {
	eachDirection(t, "", func(t *testing.T, open opener) {
		b := byteBucket(t, algorithms.NewTokenBucket(1e6, time.Second, 50_000))
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		var streams sync.WaitGroup
		for _, buffer := range []int{100, 4096, 32 << 10, 1 << 20} {
			streams.Go(func() {
				moved, err := pump(open(ctx, b), buffer, 1e9)
				assert.ErrorIs(t, err, context.DeadlineExceeded)
				assert.InEpsilon(t, 5e6, moved, 0.02, "buffer of %d", buffer)
			})
		}
		streams.Wait()
	})
}

func TestCancellingEndsAStreamsWait(t *testing.T) {
	eachDirection(t, "", func(t *testing.T, open opener) {
		b, start := byteBucket(t, algorithms.NewFixedWindow(100, time.Hour)), time.Now()
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		moved, err := pump(open(ctx, b), 500, 500)
		require.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, 100, moved)
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestWhatWasPaidAheadComesBack(t *testing.T) {
	eachDirection(t, "", func(t *testing.T, open opener) {
		b := byteBucket(t, algorithms.NewFixedWindow(1e9, time.Hour))
		_, err := pump(open(t.Context(), b), 32<<10, 10e6)
		require.NoError(t, err)
		require.Greater(t, bytesCharged(t, b), int(10e6))
		time.Sleep(51 * time.Millisecond)
		assert.Equal(t, int(10e6), bytesCharged(t, b))
	})
}

func TestAShortReadIsChargedForWhatItGot(t *testing.T) {
	for _, size := range []int{0, 11, 10e6} {
		b := byteBucket(t, algorithms.NewFixedWindow(1e9, time.Hour))
		n, err := io.Copy(io.Discard, throttle.NewReader(t.Context(), iotest.HalfReader(bytes.NewReader(make([]byte, size))), b))
		require.NoError(t, err)
		assert.EqualValues(t, size, n)
		assert.Eventually(t, func() bool { return bytesCharged(t, b) == size }, time.Minute, time.Millisecond)
	}
}

func TestAFailedWriteIsChargedForWhatMoved(t *testing.T) {
	for _, room := range []int{0, 11, 10e6} {
		for cause, want := range map[error]error{io.ErrClosedPipe: io.ErrClosedPipe, nil: io.ErrShortWrite} {
			synctest.Test(t, func(t *testing.T) {
				b, left := byteBucket(t, algorithms.NewFixedWindow(1e9, time.Hour)), room
				moved, err := pump(throttle.NewWriter(t.Context(), writerFunc(func(p []byte) (int, error) {
					if len(p) > left {
						time.Sleep(time.Second) // longer than credit lasts
						return left, cause
					}
					left -= len(p)
					return len(p), nil
				}), b).Write, 32<<10, 1e9)
				require.ErrorIs(t, err, want)
				assert.Equal(t, []int{room, room}, []int{moved, bytesCharged(t, b)})
			})
		}
	}
}

func TestNoByteIsLostWhenTheRoomHasGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, text := byteBucket(t, algorithms.NewTokenBucket(100, time.Second, 1000)), strings.Repeat("0123456", 100)
		source := iotest.DataErrReader(strings.NewReader(text))
		r := throttle.NewReader(t.Context(), readerFunc(func(p []byte) (int, error) {
			_, err := b.WaitN(t.Context(), 1000)
			require.NoError(t, err)
			return source.Read(p)
		}), b)
		assert.NoError(t, iotest.TestReader(throttle.NewReader(t.Context(), r, byteBucket(t, rate.NewLimiter(rate.Inf, 0))), []byte(text)))
	})
}

type alwaysAllows struct{}

func (alwaysAllows) Allow() bool                { return true }
func (alwaysAllows) Clone() ratelimiter.Limiter { return alwaysAllows{} }

func TestLimitsThatCannotCountBytes(t *testing.T) {
	eachDirection(t, "", func(t *testing.T, open opener) {
		for template, want := range map[ratelimiter.Limiter]error{
			algorithms.NewInFlight(10, time.Second):   errors.ErrUnsupported,
			alwaysAllows{}:                            errors.ErrUnsupported,
			algorithms.NewFixedWindow(0, time.Second): ratelimiter.ErrCostTooLarge,
		} {
			n, err := open(t.Context(), byteBucket(t, template))(make([]byte, 1))
			assert.ErrorIs(t, err, want)
			assert.Zero(t, n)
		}
	})
}
