package storagetest_test

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimiter/ratelimiter/storage"
	"github.com/ratelimiter/ratelimiter/storage/storagetest"
)

// flawed is a right storage but for the flaw that it is given.
type flawed struct {
	flaw string

	mu      sync.Mutex
	items   map[string]item
	version uint64
}

type item struct {
	storage.Record
	expires time.Time
}

func (s *flawed) getLocked(key string) storage.Record {
	if i := s.items[key]; i.expires.IsZero() || time.Now().Before(i.expires) {
		return storage.Record{Value: bytes.Clone(i.Value), Version: i.Version}
	}
	return storage.Record{}
}

func (s *flawed) Load(_ context.Context, key string) (storage.Record, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.getLocked(key), nil
}

func (s *flawed) Store(_ context.Context, key string, prev storage.Record, value []byte, ttl time.Duration) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.getLocked(key).Version != prev.Version && s.flaw != "ignores prev" {
		return false, nil
	}
	s.version++
	i := item{storage.Record{Value: bytes.Clone(value), Version: s.version}, time.Now().Add(ttl)}
	switch s.flaw {
	case "repeats versions":
		i.Version = prev.Version + 1
	case "expires early":
		i.expires = time.Now().Add(ttl.Truncate(time.Second))
	case "keeps the slice":
		i.Value = value
	}
	if ttl == 0 {
		i.expires = time.Time{}
	}
	s.items[key] = i
	return true, nil
}

func (s *flawed) Delete(_ context.Context, key string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.items, key)
	return nil
}

func TestSuite(t *testing.T) {
	t.Parallel()
	storagetest.Run(t, func(*testing.T) storage.Storage { return &flawed{flaw: os.Getenv("FLAW"), items: map[string]item{}} })
}

// A failing suite fails its test, so it runs in a process of its own.
func TestAFlawIsCaughtAndItsRuleStated(t *testing.T) {
	t.Parallel()
	for flaw, rule := range map[string]string{
		"ignores prev":     "Store writes only if the key still holds prev",
		"repeats versions": "a Record from before a Delete does not match",
		"expires early":    "a record lives at least its ttl",
		"keeps the slice":  "the storage shares no slice with its caller",
	} {
		t.Run(flaw, func(t *testing.T) {
			t.Parallel()
			cmd := exec.Command(os.Args[0], "-test.run=^TestSuite$")
			cmd.Env = append(os.Environ(), "FLAW="+flaw)
			out, err := cmd.CombinedOutput()
			assert.Error(t, err)
			assert.Contains(t, string(out), "broken rule: "+rule)
		})
	}
}
