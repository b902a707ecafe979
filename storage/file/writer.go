package file

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/boltlog"
	"github.com/ratelimiter/ratelimiter/internal/core/table"
)

const (
	writeDelay = 250 * time.Millisecond // leaves the rest of a second for the write itself
	retryDelay = time.Second

	smallLog     = 256 << 10 // is not worth a snapshot
	snapshotStep = 4 << 20   // the least of a snapshot that goes with each write
)

// A writer appends a table's changes to a log. When that has grown to twice its last snapshot,
// it adds a new snapshot step by step, and then deletes all before it. A write is scheduled
// only while there is work, and has a goroutine only while it runs.
type writer struct {
	path      string
	keys      *table.Durable
	scheduled atomic.Bool
	lastError atomic.Pointer[error] // nil if the last write succeeded

	mu       sync.Mutex // held across I/O; no decision waits for it
	log      *boltlog.Log
	unsaved  []byte    // taken from the table, and not yet in the log
	snapshot *snapshot // nil unless one is under way
	closed   bool
}

type snapshot struct {
	start uint64 // in the log
	parts int    // taken so far
	size  int64
}

func (w *writer) scheduleWrite() { w.schedule(writeDelay) }

func (w *writer) schedule(delay time.Duration) {
	if !w.scheduled.Load() && !w.scheduled.Swap(true) {
		time.AfterFunc(delay, func() {
			if err := w.write(); err != nil {
				w.keys.Report(err) // with no lock held, as OnError may call Close
			}
		})
	}
}

func (w *writer) write() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return nil
	}
	w.scheduled.Store(false) // before the changes are taken, so that any later one schedules the next write
	if err := w.writeLocked(); err != nil {
		err = fmt.Errorf("%w: writing %s: %w; limiting goes on from memory, but a restart would forget it; free some space or mend the disk",
			backend.ErrStorage, w.path, err)
		w.lastError.Store(&err)
		w.schedule(retryDelay)
		return err
	}
	w.lastError.Store(nil)
	if w.snapshot != nil {
		w.scheduleWrite()
	}
	return nil
}

func (w *writer) failure() error {
	if err := w.lastError.Load(); err != nil {
		return *err
	}
	return nil
}

func (w *writer) writeLocked() error {
	if err := w.ensureFileLocked(); err != nil {
		return err
	}
	// While an earlier write keeps failing, new changes stay in the table, where they take no more room.
	if err := w.appendLocked(); err != nil {
		return err
	}
	w.unsaved = w.keys.AppendChanges(w.unsaved)
	changes := len(w.unsaved)
	if err := w.appendLocked(); err != nil {
		return err
	}
	if changes < cap(w.unsaved)/4 {
		w.unsaved = nil
	}
	return w.continueSnapshotLocked(max(changes, snapshotStep)) // it keeps up with the changes, which bounds the log
}

func (w *writer) appendLocked() error {
	if len(w.unsaved) == 0 {
		return nil
	}
	err := w.log.Append(w.unsaved)
	if err == nil {
		w.unsaved = w.unsaved[:0]
	}
	return err
}

// continueSnapshotLocked writes about step bytes of a snapshot, if one is due. Nothing may be unsaved.
func (w *writer) continueSnapshotLocked(step int) error {
	if w.snapshot == nil {
		if size, last := w.log.Size(); size <= max(2*last, smallLog) {
			return nil
		}
		w.snapshot = &snapshot{start: w.log.End()}
	}
	s := w.snapshot
	for ; s.parts < table.SnapshotParts && len(w.unsaved) < step; s.parts++ {
		w.unsaved = w.keys.AppendSnapshot(w.unsaved, s.parts)
	}
	s.size += int64(len(w.unsaved))
	if err := w.appendLocked(); err != nil || s.parts < table.SnapshotParts {
		return err
	}
	if err := w.log.Trim(s.start, s.size); err != nil {
		return err
	}
	w.snapshot = nil
	return nil
}

func (w *writer) close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return nil
	}
	w.closed = true
	// A process that never lives long would otherwise never finish a snapshot. If this fails, only the last write matters.
	writeErr := w.writeLocked()
	for writeErr == nil && w.snapshot != nil {
		writeErr = w.writeLocked()
	}
	w.unsaved = w.keys.Close(w.unsaved)
	err := cmp.Or(w.appendLocked(), w.log.CheckPath(), w.log.Close())
	w.unsaved = nil
	if err != nil {
		return fmt.Errorf("file: the last changes were not written to %s: %w", w.path, cmp.Or(writeErr, err)) // the first failure is the cause
	}
	return nil
}
