package daemon

import (
	"context"
	"io/fs"
	"os"
	"time"
)

// Files are polled by their path, which sees a rename over one or a swapped
// symlink as well as a write, on any file system.
const pollInterval = 250 * time.Millisecond

// Watch calls reload for each signal, and for each poll at which changed returns true, until ctx ends.
func Watch(ctx context.Context, signals <-chan os.Signal, changed func() bool, reload func()) {
	polls := time.Tick(pollInterval)
	for {
		select {
		case <-ctx.Done():
			return
		case <-signals:
			reload()
		case <-polls:
			if changed() {
				reload()
			}
		}
	}
}

// Unchanged reports whether two looks at a file show no change. Either is nil if there was no file.
func Unchanged(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.ModTime().Equal(b.ModTime()) && a.Size() == b.Size() && a.Mode() == b.Mode()
}
