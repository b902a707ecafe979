package web

import (
	"bufio"
	"io"
	"net"
	"net/http"

	"github.com/ratelimiter/ratelimiter/requestlimit"
)

// Serve runs next if the request is allowed, and then finishes it, also after a panic.
// A handler that gives up on a client that has left has no status.
func Serve(next http.Handler, w http.ResponseWriter, r *http.Request, d *requestlimit.Decision) {
	switch {
	case d.NeedsFinish():
		serveAndFinish(next, w, r, d)
	case d.Allowed:
		next.ServeHTTP(w, r)
	}
}

func serveAndFinish(next http.Handler, w http.ResponseWriter, r *http.Request, d *requestlimit.Decision) {
	inner := Attach(r, d)
	defer func() {
		d.Finish()
		copyBack(r, inner)
	}()
	if !countsStatus(d.Charges()) {
		next.ServeHTTP(w, inner)
		return
	}
	watched := WatchStatus(w, http.StatusOK, func(status int) {
		same, _ := requestlimit.FromContext(inner.Context()) // to capture d would move it to the heap
		same.SetOutcome(status)
	})
	next.ServeHTTP(watched, inner)
	if r.Context().Err() == nil {
		watched.Begin()
	}
}

func countsStatus(charges []requestlimit.Charge) bool {
	for i := range charges {
		if charges[i].Policy.Count != nil {
			return true
		}
	}
	return false
}

// Attach returns r as its handler must get it.
func Attach(r *http.Request, d *requestlimit.Decision) *http.Request {
	if !d.NeedsFinish() {
		return r
	}
	return r.WithContext(d.Attach(r.Context()))
}

// copyBack shows outer what was noted on its copy: the pattern, which logs and traces
// read, and the form, whose files the server deletes.
func copyBack(outer, inner *http.Request) {
	if inner.Pattern != outer.Pattern {
		outer.Pattern = inner.Pattern
	}
	if inner.MultipartForm != outer.MultipartForm {
		outer.MultipartForm = inner.MultipartForm
	}
}

// A StatusWatcher sees the final status of a response just before it is sent. It has every optional
// method of net/http's writers. One that its own writer lacks fails with [http.ErrNotSupported].
type StatusWatcher struct {
	http.ResponseWriter
	implied  int
	onStatus func(status int)
	seen     bool
}

// WatchStatus returns w with onStatus to be called once. A body that comes without a status has the implied one.
func WatchStatus(w http.ResponseWriter, implied int, onStatus func(status int)) *StatusWatcher {
	return &StatusWatcher{ResponseWriter: w, implied: implied, onStatus: onStatus}
}

func (w *StatusWatcher) note(status int) {
	if !w.seen {
		w.seen = true
		w.onStatus(status)
	}
}

// Begin gives the response the implied status, unless it has one. It leaves a 200 to the
// server, which then still detects the content type.
func (w *StatusWatcher) Begin() {
	if !w.seen && w.implied != http.StatusOK {
		w.WriteHeader(w.implied)
	}
	w.note(w.implied)
}

// WriteHeader implements [http.ResponseWriter].
func (w *StatusWatcher) WriteHeader(status int) {
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		w.note(status)
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *StatusWatcher) Write(p []byte) (int, error) {
	w.Begin()
	return w.ResponseWriter.Write(p)
}

// WriteString implements [io.StringWriter].
func (w *StatusWatcher) WriteString(s string) (int, error) {
	w.Begin()
	return io.WriteString(w.ResponseWriter, s)
}

// ReadFrom lets the server use sendfile.
func (w *StatusWatcher) ReadFrom(r io.Reader) (int64, error) {
	w.Begin()
	return io.Copy(w.ResponseWriter, r)
}

// Flush implements [http.Flusher].
func (w *StatusWatcher) Flush() { _ = w.FlushError() }

// FlushError is what [http.ResponseController] calls.
func (w *StatusWatcher) FlushError() error {
	w.Begin()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// Hijack counts as a status of 101.
func (w *StatusWatcher) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.note(http.StatusSwitchingProtocols)
	}
	return conn, buffered, err
}

// Push implements [http.Pusher].
func (w *StatusWatcher) Push(target string, opts *http.PushOptions) error {
	if pusher, ok := w.ResponseWriter.(http.Pusher); ok {
		return pusher.Push(target, opts)
	}
	return http.ErrNotSupported
}

// CloseNotify is deprecated in net/http, but Gin's streams call it without asking. If the
// writer lacks it, nothing is ever sent.
func (w *StatusWatcher) CloseNotify() <-chan bool {
	if notifier, ok := w.ResponseWriter.(interface{ CloseNotify() <-chan bool }); ok {
		return notifier.CloseNotify()
	}
	return nil
}

// Unwrap lets [http.ResponseController] reach the rest.
func (w *StatusWatcher) Unwrap() http.ResponseWriter { return w.ResponseWriter }
