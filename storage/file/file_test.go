package file_test

import (
	"os"
	"path/filepath"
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
	"github.com/ratelimiter/ratelimiter/internal/core/boltlog"
	"github.com/ratelimiter/ratelimiter/storage/file"
	"github.com/ratelimiter/ratelimiter/storage/storagetest"
)

func TestStorage(t *testing.T) {
	t.Parallel()
	storagetest.Run(t, func(t *testing.T) ratelimiter.Storage { return open(t, newPath(t), 0) })
}

func TestOpenRefuses(t *testing.T) {
	path := newPath(t)
	_, err := file.Open(path, file.Options{MaxKeys: -1})
	assert.ErrorContains(t, err, "must not be negative")
	_, err = file.Open(filepath.Join(path, "below"), file.Options{})
	assert.ErrorIs(t, err, os.ErrNotExist)
	_, err = file.Open(filepath.Dir(path), file.Options{})
	assert.ErrorContains(t, err, "not a regular file")

	s := open(t, path, 0)
	_, err = file.Open(path, file.Options{})
	assert.ErrorIs(t, err, boltlog.ErrLocked)
	assert.ErrorContains(t, err, path)
	for i := range 10 {
		take(t, daily(t, s, 1).GetOrAdd(strconv.Itoa(i)), 1)
	}
	require.NoError(t, s.Close())

	_, err = file.Open(path, file.Options{MaxKeys: 9})
	assert.ErrorContains(t, err, "10 keys that are in use, and MaxKeys is 9")
	assert.False(t, daily(t, open(t, path, 10), 1).GetOrAdd("3").Allow(), "nothing is lost, and the bound may change")
}

func TestOnlyTheOwnerCanRead(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no such modes")
	}
	path := newPath(t)
	for range 2 {
		require.NoError(t, open(t, path, 0).Close())
		info, err := os.Stat(path)
		require.NoError(t, err)
		assert.Equal(t, os.FileMode(0o600), info.Mode())
		require.NoError(t, os.Chmod(path, 0o644))
	}
}

func TestEqualUnnamedLimitersDoNotShareByAccident(t *testing.T) {
	s, template := open(t, newPath(t), 0), algorithms.NewFixedWindow(1, day)
	first := newLimiter(t, s, "", template)
	_, err := ratelimiter.New(template, ratelimiter.Options{Storage: s})
	assert.ErrorContains(t, err, "Options.Name")
	require.NoError(t, first.Close())
	newLimiter(t, s, "", template)
}

func TestCallsAfterClose(t *testing.T) {
	s := open(t, newPath(t), 0)
	l, clones, ctx := daily(t, s, 2), newLimiter(t, s, "clones", new(counting)), t.Context()
	taken := take(t, l.GetOrAdd("known"), 2)
	for range 1000 { // until the denial is cached
		require.False(t, l.GetOrAdd("known").Allow())
	}
	require.NoError(t, s.Close())

	for _, b := range []ratelimiter.Bucket{l.GetOrAdd("known"), l.GetOrAdd("new")} {
		assert.False(t, b.Allow())
		_, takeErr := b.Take(ctx, 1)
		_, peekErr := b.Peek(ctx)
		_, allErr := ratelimiter.TakeAll(ctx, ratelimiter.Charge{Bucket: b, Cost: 1}, ratelimiter.Charge{Bucket: l.GetOrAdd("other"), Cost: 1})
		for i, err := range []error{takeErr, peekErr, allErr, b.Wait(ctx), b.Block(ctx, day), b.Reset(ctx)} {
			assert.ErrorIs(t, err, ratelimiter.ErrClosed, i)
		}
	}
	_, cloneErr := clones.GetOrAdd("a").Take(ctx, 1)
	_, loadErr := s.Load(ctx, "a")
	for i, err := range []error{l.GetOrAdd("known").Settle(ctx, taken, 0), cloneErr, loadErr, s.Delete(ctx, "a")} {
		assert.ErrorIs(t, err, ratelimiter.ErrClosed, i)
	}
}

func TestCloseKeepsEveryTakeThatItRacesWith(t *testing.T) {
	const limit, keys = 1 << 30, 500
	path := newPath(t)
	s := open(t, path, 0)
	l := daily(t, s, limit)
	var allowed atomic.Int64
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for i := 0; l.GetOrAdd(strconv.Itoa(i % keys)).Allow(); i++ {
				if allowed.Add(1) == 10_000 {
					wg.Go(func() { assert.NoError(t, s.Close()) })
				}
			}
		})
	}
	wg.Wait()

	l, used := daily(t, open(t, path, 0), limit), 0
	for i := range keys {
		used += limit - peek(t, l.GetOrAdd(strconv.Itoa(i))).Remaining
	}
	assert.EqualValues(t, allowed.Load(), used)
}

func TestTakeAllIsAtomicWithMemory(t *testing.T) {
	path := newPath(t)
	s := open(t, path, 0)
	saved, inMemory := daily(t, s, 1000).GetOrAdd("a"), daily(t, nil, 300).GetOrAdd("a")
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for range 100 {
				_, err := ratelimiter.TakeAll(t.Context(), ratelimiter.Charge{Bucket: saved, Cost: 2}, ratelimiter.Charge{Bucket: inMemory, Cost: 1})
				assert.NoError(t, err)
			}
		})
	}
	wg.Wait()
	require.NoError(t, s.Close())
	assert.Equal(t, 400, peek(t, daily(t, open(t, path, 0), 1000).GetOrAdd("a")).Remaining)
}

func TestWhatNeverReachesTheDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		s := open(t, path, 0)
		empty := read(t, path)
		brief, places := newLimiter(t, s, "brief", algorithms.NewFixedWindow(5, time.Minute)), newLimiter(t, s, "places", algorithms.NewInFlight(5, time.Hour))
		for i := range 100 {
			take(t, brief.GetOrAdd(strconv.Itoa(i%30)), 1)
			take(t, places.GetOrAdd(strconv.Itoa(i)), 1)
			aSecondPasses()
		}
		time.Sleep(time.Minute)
		require.NoError(t, s.Close())
		assert.Equal(t, empty, read(t, path))

		s = open(t, path, 0)
		take(t, daily(t, s, 5).GetOrAdd("s3cret"), 1)
		assert.True(t, newLimiter(t, s, "clones", new(counting)).GetOrAdd("s3cret").Allow())
		require.NoError(t, s.Close())
		assert.NotEqual(t, empty, read(t, path))
		assert.NotContains(t, string(read(t, path)), "s3cret")
	})
}

func TestTheFileStopsGrowing(t *testing.T) {
	const keys, rounds = 2000, 60
	for _, restarts := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			path := newPath(t)
			s := open(t, path, 0)
			for round := range rounds { // together they write 8 MB
				l := daily(t, s, rounds)
				for i := range keys {
					l.GetOrAdd(strconv.Itoa(i)).Allow()
				}
				l.GetOrAdd("once " + strconv.Itoa(round)).Allow()
				if restarts {
					require.NoError(t, s.Close())
					s = open(t, path, 0)
				} else {
					aSecondPasses()
				}
			}
			assert.LessOrEqual(t, len(read(t, path)), 2<<20)
			after := open(t, copyOf(t, path), 0)
			assert.Equal(t, keys+rounds, after.Stats().Keys)
			assert.Zero(t, peek(t, daily(t, after, rounds).GetOrAdd("7")).Remaining)
		})
	}
}
