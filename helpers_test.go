package ratelimiter_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

const (
	ms   = time.Millisecond
	day  = 24 * time.Hour
	year = 365 * day
)

var builtIn = []algorithms.Algorithm{
	algorithms.TokenBucket{}, algorithms.FixedWindow{}, algorithms.SlidingWindowLog{}, algorithms.SlidingWindowCounter{},
}

func template(t require.TestingT, a algorithms.Algorithm, limit int, per time.Duration) *algorithms.Limiter {
	l, err := algorithms.New(a, algorithms.Quota{Limit: limit, Per: per})
	require.NoError(t, err)
	return l
}

type cleaner interface {
	require.TestingT
	Cleanup(func())
}

func newLimiter(t cleaner, template ratelimiter.Limiter, opts ratelimiter.Options) *ratelimiter.BucketLimiter {
	l, err := ratelimiter.New(template, opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return l
}

// A world makes limiters on one storage, in virtual time.
type world struct {
	*testing.T
	storage ratelimiter.Storage
}

func (w world) limiter(template ratelimiter.Limiter, name string) *ratelimiter.BucketLimiter {
	return newLimiter(w, template, ratelimiter.Options{Storage: w.storage, Name: name, DeleteAfter: day})
}

// bucket returns a key of a new limiter.
func (w world) bucket(template ratelimiter.Limiter) ratelimiter.Bucket {
	return w.limiter(template, rand.Text()).GetOrAdd("key")
}

// onBothPaths runs a test on a storage that decides in one step, and on one with only three methods.
func onBothPaths(t *testing.T, test func(w world)) {
	bubble(t, "memory", func(t *testing.T) { test(world{t, ratelimiter.NewInMemoryStorage()}) })
	bubble(t, "three methods", func(t *testing.T) { test(world{t, new(mapStorage)}) })
}

func everyAlgorithm(t *testing.T, test func(w world, a algorithms.Algorithm)) {
	for _, a := range builtIn {
		t.Run(a.Name(), func(t *testing.T) { onBothPaths(t, func(w world) { test(w, a) }) })
	}
}

func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func take(t require.TestingT, b ratelimiter.Bucket, n int) ratelimiter.Result {
	r, err := b.Take(context.Background(), n)
	require.NoError(t, err)
	return r
}

func peek(t require.TestingT, b ratelimiter.Bucket) ratelimiter.Result {
	r, err := b.Peek(context.Background())
	require.NoError(t, err)
	return r
}

// allowed makes so many calls at one instant, and counts those that pass.
func allowed(l ratelimiter.Limiter, calls int) (n int) {
	for range calls {
		if l.Allow() {
			n++
		}
	}
	return n
}

// timeline makes a call after each gap, and draws + for allowed and - for denied.
func timeline(l ratelimiter.Limiter, calls int, gap time.Duration) (drawn string) {
	for range calls {
		drawn += map[bool]string{true: "+", false: "-"}[l.Allow()]
		time.Sleep(gap)
	}
	return drawn
}

// race has each of the callers run f at once, and counts how often it was true.
func race(callers int, f func(caller int) bool) int {
	var n atomic.Int64
	var wg sync.WaitGroup
	for caller := range callers {
		wg.Go(func() {
			if f(caller) {
				n.Add(1)
			}
		})
	}
	wg.Wait()
	return int(n.Load())
}

// hidden is a user's wrapper, which has only the three methods.
type hidden struct{ ratelimiter.Storage }

var errDown = errors.New("the storage is down")

// mapStorage is a user's storage, which compares versions, expires records to
// the nanosecond, and can be made to fail.
type mapStorage struct {
	down, hung, loses atomic.Bool
	loads             atomic.Int64
	delay             time.Duration // of each Load

	mu      sync.Mutex
	records map[string]expiring
	version uint64
}

type expiring struct {
	ratelimiter.Record
	at  time.Time
	ttl time.Duration
}

func (s *mapStorage) reach(ctx context.Context) error {
	if s.hung.Load() {
		<-ctx.Done()
		return ctx.Err()
	}
	if s.down.Load() {
		return errDown
	}
	return nil
}

func (s *mapStorage) getLocked(key string) ratelimiter.Record {
	if r := s.records[key]; r.ttl == 0 || time.Since(r.at) < r.ttl {
		return ratelimiter.Record{Value: bytes.Clone(r.Value), Version: r.Version}
	}
	return ratelimiter.Record{}
}

func (s *mapStorage) Load(ctx context.Context, key string) (ratelimiter.Record, error) {
	s.loads.Add(1)
	time.Sleep(s.delay)
	if err := s.reach(ctx); err != nil {
		return ratelimiter.Record{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.getLocked(key), nil
}

func (s *mapStorage) Store(ctx context.Context, key string, prev ratelimiter.Record, value []byte, ttl time.Duration) (bool, error) {
	if err := s.reach(ctx); err != nil {
		return false, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.loses.Load() || s.getLocked(key).Version != prev.Version {
		return false, nil
	}
	if s.version++; s.records == nil {
		s.records = map[string]expiring{}
	}
	s.records[key] = expiring{ratelimiter.Record{Value: bytes.Clone(value), Version: s.version}, time.Now(), ttl}
	return true, nil
}

func (s *mapStorage) Delete(ctx context.Context, key string) error {
	if err := s.reach(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.records, key)
	return nil
}

// each lets a test read or alter what is stored.
func (s *mapStorage) each(f func(key string, r *expiring)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, r := range s.records {
		f(key, &r)
		s.records[key] = r
	}
}

// reports collects what OnError is told.
type reports struct {
	mu   sync.Mutex
	errs []error
}

func (r *reports) add(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.errs = append(r.errs, err)
}

func (r *reports) all() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return errors.Join(r.errs...)
}
