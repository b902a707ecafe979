// Package file keeps limiter state in a file, so that it survives a restart. It is for one
// process, and needs no server.
//
// It decides in memory, as package memory does, and writes the changes four times a second.
// Close saves every key. A crash loses at most the last second, and the keys that recover
// within a minute and are not blocked. A place in flight is never saved. The file holds
// digests rather than keys, and only its owner can read it.
//
// If a write fails, limiting goes on from memory, each limiter's OnError is called, and the
// write is tried again at least once a second. A file that is removed while it is open is
// made again. A plain copy of a file that is being written may be damaged: copy it after
// Close, or from a snapshot of the file system.
package file

import (
	"cmp"
	"context"
	"fmt"
	"weak"

	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/boltlog"
	"github.com/ratelimiter/ratelimiter/internal/core/shared"
	"github.com/ratelimiter/ratelimiter/internal/core/table"
	"github.com/ratelimiter/ratelimiter/storage/memory"
)

// ErrLocked is in the error of [Open] if the file is open already, in this process or another.
var ErrLocked = boltlog.ErrLocked

// Options configure a [Storage]. The zero value works.
type Options struct {
	// MaxKeys bounds the storage, as in package memory; 0 means 5,000,000. A file
	// that holds more keys in use than this does not open.
	MaxKeys int
}

// A Storage can serve any number of limiters. Besides those below it has the
// methods of storage.Storage and Sweeper.
type Storage struct {
	*keyTable
	writer *writer
}

type keyTable = table.Table

// Open loads the file at path, or creates it, and locks it until Close. Its directory
// must exist. A file that is open elsewhere ([ErrLocked]), damaged or of another program
// is an error, and is left as it was.
func Open(path string, opts Options) (*Storage, error) {
	if opts.MaxKeys < 0 {
		return nil, fmt.Errorf("file: MaxKeys must not be negative, got %d", opts.MaxKeys)
	}
	maxKeys, w := cmp.Or(opts.MaxKeys, table.DefaultMaxKeys), &writer{path: path}
	var err error
	w.log, err = boltlog.Open(path, func(log *boltlog.Log) error {
		w.keys = table.NewDurable(maxKeys, log.Secret(), w.scheduleWrite)
		if err := log.Read(w.keys.Load); err != nil {
			return err
		}
		if n := w.keys.Table.Stats().Keys; n > maxKeys {
			return fmt.Errorf("it holds %d keys that are in use, and MaxKeys is %d; raise MaxKeys", n, maxKeys)
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("file: opening %s: %w", path, err)
	}
	watchPath(weak.Make(w))
	s := &Storage{w.keys.Table, w}
	s.Provider = backend.NewProvider(s.openBackend, func(context.Context) error { return w.failure() })
	return s, nil
}

func (s *Storage) openBackend(ns *backend.Namespace) (backend.Backend, error) {
	open := s.writer.keys.Open
	if ns.Cloner != nil { // a live clone cannot be saved, so it is marshalled for each call
		open = shared.OpenAny
	}
	b, err := open(ns)
	if err == nil {
		s.writer.keys.Subscribe(ns)
	}
	return b, err
}

// Stats returns the counters. It takes no lock.
func (s *Storage) Stats() memory.Stats { return memory.Stats(s.keyTable.Stats()) }

// Close writes the last changes and unlocks the file. An error means that some were lost.
// It may be called while decisions are being made; later ones get ErrClosed. Closing
// again does nothing.
func (s *Storage) Close() error { return s.writer.close() }
