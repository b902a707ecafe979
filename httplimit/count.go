package httplimit

import (
	"bufio"
	"context"
	"net"
	"net/http"

	"github.com/ratelimiter/ratelimiter"
)

type receipt struct {
	bucket ratelimiter.Bucket
	taken  ratelimiter.Result
}

// Settle refunds r unless [Options.Count] counts the status of its response. Call
// it after [Middleware.Admit] or [Middleware.Check]; [Middleware.Handler] does so itself.
func (m *Middleware) Settle(r *http.Request, d Decision, status int) {
	if d.receipts == nil || m.opts.Count(status) {
		return
	}
	for _, receipt := range d.receipts {
		// A refund that fails leaves only an overcharge, which the limiter's OnError hears of.
		_ = receipt.bucket.Settle(context.WithoutCancel(r.Context()), receipt.taken, 0)
	}
}

// serveCounted settles as soon as the status is known, so that the refund is in
// before the client can send again. A handler that panics before then, or gives up
// on a client that has left, has no status and stays charged.
func (m *Middleware) serveCounted(next http.Handler, w http.ResponseWriter, r *http.Request, d Decision) {
	watched := &statusWatcher{ResponseWriter: w, implied: http.StatusOK, onStatus: func(status int) { m.Settle(r, d, status) }}
	next.ServeHTTP(watched, r)
	if r.Context().Err() == nil {
		watched.note(http.StatusOK)
	}
}

// A statusWatcher sees the final status of a response just before it is sent.
type statusWatcher struct {
	http.ResponseWriter
	implied  int              // the status of a body that comes without one
	onStatus func(status int) // may be nil
	seen     bool
}

func (w *statusWatcher) note(status int) {
	if !w.seen && w.onStatus != nil {
		w.onStatus(status)
	}
	w.seen = true
}

// begin leaves a 200 to the server, which then still detects the content type.
func (w *statusWatcher) begin() {
	if !w.seen && w.implied != http.StatusOK {
		w.ResponseWriter.WriteHeader(w.implied)
	}
	w.note(w.implied)
}

func (w *statusWatcher) WriteHeader(status int) {
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		w.note(status)
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *statusWatcher) Write(p []byte) (int, error) {
	w.begin()
	return w.ResponseWriter.Write(p)
}

func (w *statusWatcher) Flush() { _ = w.FlushError() }

func (w *statusWatcher) FlushError() error {
	w.begin()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// Hijack counts as a status of 101.
func (w *statusWatcher) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.note(http.StatusSwitchingProtocols)
	}
	return conn, buffered, err
}

// Unwrap lets [http.ResponseController] reach the rest.
func (w *statusWatcher) Unwrap() http.ResponseWriter { return w.ResponseWriter }
