//go:build unix && !aix && !solaris

package boltlog

import (
	"os"
	"syscall"
)

// unlock is for a file whose memory map cannot be removed, and would hold its lock.
func unlock(file *os.File) error { return syscall.Flock(int(file.Fd()), syscall.LOCK_UN) }
