package daemon

import (
	"context"
	"io/fs"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// Files are polled by their path, which sees a rename over one or a swapped
// symlink as well as a write, on any file system.
const pollInterval = 250 * time.Millisecond

// A Reloader loads a command's files again when they change. If they are broken, the old limits stay in force.
type Reloader struct {
	Signals <-chan os.Signal
	Changed func() bool
	Load    func() error
	Log     *slog.Logger

	failed atomic.Bool
}

// Run loads for each signal, and for each poll at which Changed returns true, until ctx ends.
func (r *Reloader) Run(ctx context.Context) {
	for polls := time.Tick(pollInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-r.Signals:
		case <-polls:
			if !r.Changed() {
				continue
			}
		}
		if err := r.Now(); err != nil {
			r.Log.Error("keeping the old rules", "error", err)
		}
	}
}

// Now loads at once, and leaves an error to its caller.
func (r *Reloader) Now() error {
	err := r.Load()
	r.failed.Store(err != nil)
	return err
}

// Register adds the gauge of whether the last reload worked.
func (r *Reloader) Register(registry *prometheus.Registry) {
	AddBoolGauge(registry, "ratelimiter_last_reload_successful", "0 while the files on disk are not those in force.", func() bool { return !r.failed.Load() })
}

// Unchanged reports whether two looks at a file show no change. Either is nil if there was no file.
func Unchanged(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.ModTime().Equal(b.ModTime()) && a.Size() == b.Size() && a.Mode() == b.Mode()
}
