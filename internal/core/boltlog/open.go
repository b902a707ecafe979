package boltlog

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

var (
	// ErrLocked means that the file is open already.
	ErrLocked = errors.New("the file is in use by another process, or already open in this one; only one can have it at a time")

	// ErrDamaged means that the file is not a whole log. It has been left as it was.
	ErrDamaged = errors.New("the file is damaged, or is not a ratelimiter storage")
)

const (
	mode = 0o600

	// A child process that is being started holds its parent's locks for a moment.
	lockTimeout = 200 * time.Millisecond

	// bbolt starts a database with this transaction, and with this many pages.
	firstTransaction = 1
	firstPages       = 4
)

// Open locks the file, creates it if it is absent or empty, and calls load. It changes nothing
// in an existing log unless load succeeds.
func Open(path string, load func(*Log) error) (*Log, error) {
	info, err := os.Stat(path)
	isNew := err != nil || info.Size() == 0
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return nil, err
	case err == nil && !info.Mode().IsRegular():
		return nil, errors.New("it is not a regular file")
	case !isNew:
		if err := verify(path); err != nil {
			return nil, err
		}
	}

	l, err := open(path, false)
	if err != nil {
		if isNew && !errors.Is(err, ErrLocked) {
			emptyIfUnfinished(path)
		}
		return nil, err
	}
	if err := l.start(load); err != nil {
		_ = l.Close() // err says more
		return nil, err
	}
	if isNew {
		syncDirectory(filepath.Dir(path))
	}
	return l, nil
}

// verify opens the file for reading only, since to open it for writing bbolt already trusts its pages.
func verify(path string) error {
	l, err := open(path, true)
	if err != nil {
		return err
	}
	defer l.Close()
	return checkPages(l.file, l.db.Info().PageSize)
}

func open(path string, readOnly bool) (*Log, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	l := &Log{path: absolute}
	options := &bolt.Options{
		ReadOnly: readOnly, Timeout: lockTimeout, FreelistType: bolt.FreelistMapType, NoStatistics: true,
		OpenFile: func(name string, flag int, perm os.FileMode) (_ *os.File, err error) {
			l.file, err = os.OpenFile(name, flag, perm)
			return l.file, err
		},
	}
	err = l.guard(func() (err error) {
		l.db, err = bolt.Open(path, mode, options)
		return err
	})
	switch {
	case err == nil:
		return l, nil
	case l.broken != nil:
		return nil, l.Close()
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, ErrLocked
	case readOnly && !errors.As(err, new(syscall.Errno)):
		return nil, damaged("%v", err)
	}
	return nil, err
}

func (l *Log) start(load func(*Log) error) error {
	var unwritten bool
	read := func(tx *bolt.Tx) (err error) {
		unwritten = tx.ID() == firstTransaction
		if !unwritten {
			l.header, err = readHeader(tx)
		}
		return err
	}
	err := l.view(read)
	if err == nil && unwritten {
		if err = l.guard(func() error { return l.db.Update(create) }); err == nil {
			err = l.view(read)
		}
	}
	if err != nil {
		return err
	}
	if err := load(l); err != nil {
		return err
	}
	if info, err := l.file.Stat(); err != nil || info.Mode().Perm() == mode {
		return err
	}
	return l.file.Chmod(mode)
}

// emptyIfUnfinished undoes a creation that a full disk cut short, which would pass for damage ever after.
func emptyIfUnfinished(path string) {
	if info, err := os.Stat(path); err == nil && info.Size() < int64(firstPages*os.Getpagesize()) {
		_ = os.Truncate(path, 0) // the caller has the error that matters
	}
}

// syncDirectory has a new file's name survive a power cut, where the system can do that.
func syncDirectory(path string) {
	if dir, err := os.Open(path); err == nil {
		_ = dir.Sync()
		_ = dir.Close()
	}
}
