//go:build !unix || aix || solaris

package boltlog

import "os"

// unlock has nothing to do where closing the file ends its lock.
func unlock(*os.File) error { return nil }
