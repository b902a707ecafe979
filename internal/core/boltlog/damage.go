package boltlog

import (
	"errors"
	"fmt"
	"runtime/debug"
)

// ErrDamaged means that the file is not a whole log. It has been left as it was.
var ErrDamaged = errors.New("the file is damaged, or is not a ratelimiter storage")

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w (%s); restore it, or move it away to start afresh", ErrDamaged, fmt.Sprintf(format, args...))
}

// guard turns a panic into an error. bbolt panics at a page that is not what it expects, and as it
// reads through a memory map, it faults if the disk fails or the file is cut short while it is open.
// Its Tx.Check is of no use here: that reads on a goroutine of its own, where a fault ends the process.
func (l *Log) guard(f func() error) (err error) {
	if l.broken != nil {
		return l.broken
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			l.broken = damaged("%v", cause)
			err = l.broken
		}
	}()
	return f()
}
