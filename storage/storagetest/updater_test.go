package storagetest_test

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimiter/ratelimiter/storage"
	"github.com/ratelimiter/ratelimiter/storage/storagetest"
)

// flawedUpdater is a right Updater but for the flaw that it is given.
type flawedUpdater struct{ *flawed }

func (s flawedUpdater) Update(_ context.Context, keys []string, change func(time.Time, [][]byte) ([]storage.Write, error)) error {
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.flaw != "reads the time before locking" {
		now = time.Now()
	}
	var values [][]byte
	for _, key := range keys {
		values = append(values, s.getLocked(key).Value)
	}
	unlocked := s.flaw == "locks no absent key" && len(values[0]) == 0
	if unlocked {
		s.mu.Unlock()
	}
	writes, err := change(now, values)
	if unlocked {
		s.mu.Lock()
	}
	if err != nil && s.flaw != "writes after an error" {
		return err
	}
	for n, w := range writes {
		if n > 0 && s.flaw == "writes one by one" {
			s.mu.Unlock()
			time.Sleep(10 * time.Microsecond)
			s.mu.Lock()
		}
		s.writeLocked(w, now)
	}
	return err
}

func (s flawedUpdater) writeLocked(w storage.Write, now time.Time) {
	if len(w.Value) == 0 {
		if s.flaw != "never deletes" {
			delete(s.items, w.Key)
		}
		return
	}
	s.version++
	i := item{Value: bytes.Clone(w.Value), Version: s.version}
	if s.flaw == "keeps what is written" {
		i.Value = w.Value
	}
	if w.TTL != 0 || s.flaw == "expires what is for ever" {
		i.expires = now.Add(w.TTL)
	}
	s.items[w.Key] = i
}

func TestUpdaterSuite(t *testing.T) {
	t.Parallel()
	storagetest.Run(t, func(*testing.T) storage.Storage {
		return flawedUpdater{&flawed{flaw: os.Getenv("FLAW"), items: map[string]item{}}}
	})
}

func TestAnUpdatersFlawIsCaught(t *testing.T) {
	t.Parallel()
	for flaw, rule := range map[string]string{
		"never deletes":                 "UpdateRecords",
		"writes after an error":         "UpdateError",
		"keeps what is written":         "UpdateSlices",
		"expires what is for ever":      "UpdateExpiry",
		"locks no absent key":           "UpdateLocks",
		"reads the time before locking": "UpdateLocks",
		"writes one by one":             "UpdateRaces",
	} {
		t.Run(flaw, func(t *testing.T) {
			t.Parallel()
			cmd := exec.Command(os.Args[0], "-test.run=^TestUpdaterSuite$/^"+rule+"$")
			cmd.Env = append(os.Environ(), "FLAW="+flaw)
			out, err := cmd.CombinedOutput()
			assert.Error(t, err)
			assert.Contains(t, string(out), "broken rule: ")
		})
	}
}
