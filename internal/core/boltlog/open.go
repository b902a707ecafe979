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

// ErrLocked means that the file is open already.
var ErrLocked = errors.New("the file is in use by another process, or already open in this one; only one can have it at a time")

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
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(path)
	isNew := err != nil || info.Size() == 0
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return nil, err
	case err == nil && !info.Mode().IsRegular():
		return nil, errors.New("it is not a regular file")
	case !isNew:
		if err := inspect(path); err != nil {
			return nil, err
		}
	}

	l, err := openBolt(path, false)
	if err != nil {
		if isNew && !errors.Is(err, ErrLocked) {
			emptyIfUnfinished(path)
		}
		return nil, err
	}
	if err := l.start(newSecret(), load); err != nil {
		_ = l.Close() // err says more
		return nil, err
	}
	if isNew {
		syncDirectory(filepath.Dir(l.target))
	}
	return l, nil
}

// inspect refuses a file that must not be opened for writing: bbolt would read past the end of one
// that is cut short, and may commit a list of free pages to another program's.
func inspect(path string) error {
	l, err := openBolt(path, true)
	if err != nil {
		return err
	}
	defer l.Close()
	info, err := l.file.Stat()
	if err != nil {
		return err
	}
	return l.view(func(tx *bolt.Tx) error {
		if info.Size() < tx.Size() {
			return damaged("it has been cut short")
		}
		if tx.ID() <= firstTransaction {
			return nil
		}
		_, err := readHeader(tx)
		return err
	})
}

func openBolt(path string, readOnly bool) (*Log, error) {
	l := &Log{path: path}
	options := &bolt.Options{
		ReadOnly: readOnly, Timeout: lockTimeout, FreelistType: bolt.FreelistMapType, NoStatistics: true,
		OpenFile: func(name string, flag int, perm os.FileMode) (_ *os.File, err error) {
			l.file, err = os.OpenFile(name, flag, perm)
			return l.file, err
		},
	}
	err := l.guard(func() (err error) {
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
	case readOnly && !errors.As(err, new(syscall.Errno)): // not the system's error, so it is about the content
		return nil, damaged("%v", err)
	}
	return nil, err
}

// start reads the header and calls load. A database that has never been written gets the given secret.
func (l *Log) start(secret [16]byte, load func(*Log) error) error {
	var unwritten bool
	err := l.view(func(tx *bolt.Tx) (err error) {
		if unwritten = tx.ID() <= firstTransaction; !unwritten {
			l.header, err = readHeader(tx)
		}
		return err
	})
	if unwritten {
		l.header = header{Version: version, Secret: secret}
		err = l.guard(func() error { return l.db.Update(l.header.createBuckets) })
	}
	if err != nil {
		return err
	}
	if l.target, err = filepath.EvalSymlinks(l.path); err != nil {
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
