package boltlog

import (
	"errors"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
)

// ErrRemoved means that there is no file at the log's path. [Log.Recreate] mends that.
var ErrRemoved = errors.New("the file has been removed")

// CheckPath returns an error unless the next Open would find this file. Writes to a file that
// has lost its name succeed, so nothing else would tell.
func (l *Log) CheckPath() error {
	named, err := os.Stat(l.path)
	if errors.Is(err, fs.ErrNotExist) {
		return ErrRemoved
	}
	if err != nil {
		return err
	}
	opened, err := l.file.Stat()
	if err == nil && !os.SameFile(opened, named) {
		return errors.New("the file has been replaced by another, so the next start would not find what is written")
	}
	return err
}

// Recreate moves the log to a new file at its path, with the same secret and nothing but the given
// snapshot. The file gets its name only when it is whole and locked. After an error the log is as it was.
func (l *Log) Recreate(snapshot iter.Seq[[]byte]) error {
	target := l.path
	if info, err := os.Lstat(l.path); err == nil && info.Mode().Type() == fs.ModeSymlink {
		target = l.target
	}
	dir := filepath.Dir(target)
	temp, err := os.CreateTemp(dir, filepath.Base(target)+".*.tmp")
	if err != nil {
		return err
	}
	_ = temp.Close() // nothing was written
	defer os.Remove(temp.Name())

	fresh, err := openBolt(temp.Name(), false)
	if err != nil {
		return err
	}
	err = fresh.start(l.Secret(), func(fresh *Log) error {
		for piece := range snapshot {
			if err := fresh.Append(piece); err != nil {
				return err
			}
		}
		return fresh.Trim(0, fresh.header.Size)
	})
	if err == nil {
		err = os.Link(temp.Name(), target) // unlike a rename, it fails if a file has been put there meanwhile
	}
	if err != nil {
		_ = fresh.Close() // err says more
		return err
	}
	syncDirectory(dir)
	_ = l.Close() // nothing in the old file is needed
	fresh.path, fresh.target = l.path, target
	*l = *fresh
	return nil
}
