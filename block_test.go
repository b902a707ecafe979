package ratelimiter_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/storage/memory"
)

// offend starts a block of a minute or more, and returns its length in minutes.
func offend(w world, b ratelimiter.Bucket) int {
	d, err := b.BlockDoubling(w.Context(), time.Minute, day)
	require.NoError(w, err)
	left, err := b.BlockedFor(w.Context())
	require.NoError(w, err)
	require.Equal(w, d, left)
	return int(d / time.Minute)
}

func TestBlocksDoubleUpToTheLongest(t *testing.T) {
	test := func(w world, a algorithms.Algorithm) {
		template, err := algorithms.New(a, algorithms.Quota{Limit: 3, Per: time.Minute})
		require.NoError(w, err)
		here, there := w.limiter(template, "shared").GetOrAdd("key"), w.limiter(template, "shared").GetOrAdd("key")
		for i, want := range []int{1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 1440, 1440} {
			assert.Equal(w, 3, allowed(here, 4), "the record is no usage")
			assert.Equal(w, want, offend(w, here))
			assert.Equal(w, want, offend(w, there), "a key that is blocked is left alone")
			time.Sleep(time.Duration(want)*time.Minute + 2*time.Minute)
			if i >= 10 {
				time.Sleep(day - 2*time.Minute - ms)
			}
			here, there = there, here
		}
		time.Sleep(2 * ms)
		assert.Equal(w, 1, offend(w, here), "it has behaved for a day")
		time.Sleep(time.Minute)
		assert.Equal(w, 2, offend(w, here))
		require.NoError(w, there.Reset(w.Context()))
		assert.Equal(w, 1, offend(w, here))
	}
	everyAlgorithm(t, test)
	onBothPaths(t, func(w world) { test(w, algorithms.CalendarWindow{}) })
}

// slowStorage lets callers overlap.
type slowStorage struct{ ratelimiter.Storage }

func (s slowStorage) Load(ctx context.Context, key string) (ratelimiter.Record, error) {
	time.Sleep(ms)
	return s.Storage.Load(ctx, key)
}

func TestCallersThatStartOneBlockTogetherDoubleItOnce(t *testing.T) {
	bubble(t, "two replicas", func(t *testing.T) {
		w := world{t, slowStorage{new(mapStorage)}}
		replicas := []*ratelimiter.BucketLimiter{w.limiter(oneASecond(), "shared"), w.limiter(oneASecond(), "shared")}
		for want := time.Minute; want < day; want *= 2 {
			race(2, func(i int) bool {
				d, err := replicas[i].GetOrAdd("key").BlockDoubling(t.Context(), time.Minute, day)
				return assert.NoError(t, err) && assert.InDelta(t, want, d, float64(time.Second))
			})
			time.Sleep(want + time.Second)
		}
	})
}

func TestBlocksThatHaveEndedLeaveRoomForNewKeys(t *testing.T) {
	bubble(t, "full", func(t *testing.T) {
		l := newLimiter(t, oneASecond(), ratelimiter.Options{Storage: memory.New(memory.Options{MaxKeys: 100}), OnError: func(error) {}})
		for i := range 150 {
			l.GetOrAdd(strconv.Itoa(i)).Allow()
			_, _ = l.GetOrAdd(strconv.Itoa(i)).BlockDoubling(t.Context(), time.Minute, day) // the last find no room
		}
		require.False(t, l.GetOrAdd("new").Allow())
		time.Sleep(time.Hour)
		assert.True(t, l.GetOrAdd("new").Allow())
	})
}

func TestADoubledBlockIsOneEvent(t *testing.T) {
	onBothPaths(t, func(w world) {
		var verbs []ratelimiter.Verb
		onEvent := func(_ context.Context, e ratelimiter.Event) { verbs = append(verbs, e.Verb) }
		offend(w, newLimiter(w, oneASecond(), ratelimiter.Options{Storage: w.storage, OnEvent: onEvent}).GetOrAdd("key"))
		assert.Equal(w, []ratelimiter.Verb{ratelimiter.VerbBlock}, verbs)
	})
}

func TestBlocksDoubleDuringAnOutageAndAfterIt(t *testing.T) {
	bubble(t, "outage", func(t *testing.T) {
		storage := new(mapStorage)
		w := world{t, storage}
		opts := ratelimiter.Options{Storage: storage, Name: "shared", OnError: func(error) {}}
		b := newLimiter(t, oneASecond(), opts).GetOrAdd("key")
		assert.Equal(t, 1, offend(w, b))
		time.Sleep(time.Minute)
		storage.down.Store(true)
		d, err := b.BlockDoubling(t.Context(), time.Minute, day)
		require.ErrorIs(t, err, ratelimiter.ErrStorage)
		assert.GreaterOrEqual(t, d, time.Minute)
		assert.False(t, b.Allow())
		storage.down.Store(false)
		time.Sleep(time.Hour)
		assert.GreaterOrEqual(t, offend(w, newLimiter(t, oneASecond(), opts).GetOrAdd("key")), 2)
	})
}

func TestAnInFlightLimitCannotDoubleItsBlocks(t *testing.T) {
	b := newLimiter(t, algorithms.NewInFlight(1, time.Minute), ratelimiter.Options{}).GetOrAdd("key")
	_, err := b.BlockDoubling(t.Context(), time.Minute, day)
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}
