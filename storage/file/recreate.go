package file

import (
	"errors"
	"fmt"
	"time"
	"weak"

	"github.com/ratelimiter/ratelimiter/internal/core/boltlog"
	"github.com/ratelimiter/ratelimiter/internal/core/clock"
	"github.com/ratelimiter/ratelimiter/internal/core/table"
)

const watchInterval = time.Second

// watchPath notices a removed file while no key changes, as when every quota is used up.
// The pointer is weak so that a storage that is never closed can still be collected.
func watchPath(p weak.Pointer[writer]) {
	if clock.InBubble() {
		return // in a synctest bubble an endless timer would slow long sleeps, and turn a deadlock into a hang
	}
	time.AfterFunc(watchInterval, func() {
		w := p.Value()
		if w == nil {
			return
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.closed {
			return
		}
		if w.log.CheckPath() != nil {
			w.scheduleWrite()
		}
		watchPath(p)
	})
}

// ensureFileLocked makes the file again if it has been removed.
func (w *writer) ensureFileLocked() error {
	if err := w.log.CheckPath(); !errors.Is(err, boltlog.ErrRemoved) {
		return err
	}
	if err := w.log.Recreate(w.wholeSnapshot); err != nil {
		return fmt.Errorf("%w, and cannot be made again: %w", boltlog.ErrRemoved, err)
	}
	w.unsaved, w.snapshot = nil, nil // the new snapshot supersedes both
	return nil
}

// wholeSnapshot yields pieces of about snapshotStep bytes, so that it needs no copy of the whole table.
func (w *writer) wholeSnapshot(yield func([]byte) bool) {
	var piece []byte
	for part := range table.SnapshotParts {
		piece = w.keys.AppendSnapshot(piece, part)
		if len(piece) >= snapshotStep {
			if !yield(piece) {
				return
			}
			piece = piece[:0]
		}
	}
	yield(piece)
}
