package service

import (
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A refusal waits this long for a small body, so as to keep the connection.
	bodyGrace    = 10 * time.Millisecond
	maxSmallBody = 256 << 10
	// The rest of a body is read for this long after the answer. To close on a
	// client that is still sending resets the connection, which can lose the answer.
	lingerTimeout = 2 * time.Second
)

// answerEarly lets a response go out before the request's body has come. By itself
// net/http first reads up to 256 KB of it, for as long as the client cares to take.
// A handler inside that reads the body must be wrapped in [readsBody].
func answerEarly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength == 0 {
			next.ServeHTTP(w, r)
			return
		}
		// To read the body of a client that expects a 100 would ask it to send one.
		body := &trackedBody{ReadCloser: r.Body, discardable: r.Header["Expect"] == nil && r.ContentLength <= maxSmallBody}
		early := &earlyWriter{ResponseWriter: w, body: body}
		defer early.finish()
		inner := *r // the server goes by the type of r.Body
		inner.Body = body
		next.ServeHTTP(early, &inner)
	})
}

// readsBody keeps [answerEarly] from discarding a body that next may still be reading.
func readsBody(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, ok := r.Body.(*trackedBody); ok {
			body.discardable = false
		}
		next.ServeHTTP(w, r)
	})
}

// A trackedBody knows whether it has been read to its end.
type trackedBody struct {
	io.ReadCloser
	discardable bool
	ended       atomic.Bool

	mu        sync.Mutex // held during a read, which the proxy's transport makes on its own goroutine
	abandoned bool
}

func (b *trackedBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.abandoned {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.ReadCloser.Read(p)
	if err == io.EOF {
		b.ended.Store(true)
	}
	return n, err
}

// abandon waits for a read that is under way, and fails all later ones.
func (b *trackedBody) abandon() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.abandoned = true
}

// An earlyWriter marks a response that is ahead of the request's body as the
// connection's last, and net/http then sends it at once.
type earlyWriter struct {
	http.ResponseWriter
	body     *trackedBody
	answered bool
}

func (w *earlyWriter) WriteHeader(status int) {
	if status >= http.StatusOK {
		w.beforeAnswer()
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *earlyWriter) Write(p []byte) (int, error) {
	w.beforeAnswer()
	return w.ResponseWriter.Write(p)
}

// Unwrap lets [http.ResponseController] flush and hijack.
func (w *earlyWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *earlyWriter) beforeAnswer() {
	if w.answered {
		return
	}
	w.answered = true
	if w.body.discardable {
		w.readFor(bodyGrace)
		_, _ = io.CopyN(io.Discard, w.body, maxSmallBody+1) // ended tells how that went
	}
	if !w.body.ended.Load() {
		w.Header().Set("Connection", "close")
	}
}

// finish bounds the server's own reading of what is left of the body.
func (w *earlyWriter) finish() {
	w.beforeAnswer()
	if w.body.ended.Load() {
		return
	}
	// If the server found a read under way, it would end that and clear the deadline.
	w.readFor(-time.Second)
	w.body.abandon()
	w.readFor(lingerTimeout)
}

func (w *earlyWriter) readFor(d time.Duration) {
	_ = http.NewResponseController(w.ResponseWriter).SetReadDeadline(time.Now().Add(d)) // fails only on a closed connection
}
