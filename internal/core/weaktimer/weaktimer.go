// Package weaktimer runs background work that ends when its owner is collected.
package weaktimer

import (
	"sync"
	"time"
	"weak"
)

// A Timer has a goroutine, and keeps its owner alive, only while it runs.
type Timer struct {
	run func() (again time.Duration)

	mu      sync.Mutex
	timer   *time.Timer
	due     time.Time // zero unless a run is pending
	stopped bool
}

// New returns a Timer that is not yet scheduled. run must not refer to the owner
// but through its argument. It returns when to run again, or 0 for not at all.
func New[T any](owner *T, run func(*T) (again time.Duration)) *Timer {
	pointer := weak.Make(owner)
	return &Timer{run: func() time.Duration {
		if owner := pointer.Value(); owner != nil {
			return run(owner)
		}
		return 0
	}}
}

// Schedule sees to a run after d, unless one is pending before then.
func (t *Timer) Schedule(d time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	due := time.Now().Add(d)
	if t.stopped || !t.due.IsZero() && !t.due.After(due) {
		return
	}
	t.due = due
	if t.timer == nil {
		t.timer = time.AfterFunc(d, t.fire)
	} else {
		t.timer.Reset(d)
	}
}

func (t *Timer) fire() {
	t.mu.Lock()
	t.due = time.Time{}
	t.mu.Unlock()
	if again := t.run(); again > 0 {
		t.Schedule(again)
	}
}

// Stop cancels all later runs. It does not wait for one under way, which may
// itself be the caller.
func (t *Timer) Stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stopped = true
	if t.timer != nil {
		t.timer.Stop()
	}
}
