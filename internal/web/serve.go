package web

import (
	"bufio"
	"net"
	"net/http"

	"github.com/ratelimiter/ratelimiter/internal/enforce"
)

// Serve runs next for an admitted request, and then ends the admission, also after a
// panic. A handler that gives up on a client that has left has no status.
func Serve(next http.Handler, w http.ResponseWriter, r *http.Request, admission *enforce.Admission) {
	inner := r.WithContext(admission.Context())
	defer func() {
		admission.End()
		copyBack(r, inner)
	}()
	if !admission.WantsStatus() {
		next.ServeHTTP(w, inner)
		return
	}
	watched := &statusWatcher{ResponseWriter: w, implied: http.StatusOK, onStatus: admission.Answer}
	next.ServeHTTP(watched, inner)
	if r.Context().Err() == nil {
		watched.note(http.StatusOK)
	}
}

// Attach returns r with a context that leads to admission, unless that is nil.
func Attach(r *http.Request, admission *enforce.Admission) *http.Request {
	if admission == nil {
		return r
	}
	return r.WithContext(admission.Within(r.Context()))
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

// RefuseWith runs write, which may read the body, and sends status unless that writes one of its own.
func RefuseWith(w http.ResponseWriter, r *http.Request, status int, write func(http.ResponseWriter)) {
	watched := &statusWatcher{ResponseWriter: w, implied: status, onStatus: func(int) { DiscardBody(w, r) }}
	write(watched)
	watched.begin()
}

// A statusWatcher sees the final status of a response just before it is sent.
type statusWatcher struct {
	http.ResponseWriter
	implied  int // the status of a body that comes without one
	onStatus func(status int)
	seen     bool
}

func (w *statusWatcher) note(status int) {
	if !w.seen {
		w.seen = true
		w.onStatus(status)
	}
}

// begin leaves a 200 to the server, which then still detects the content type.
func (w *statusWatcher) begin() {
	if !w.seen && w.implied != http.StatusOK {
		w.WriteHeader(w.implied)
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
