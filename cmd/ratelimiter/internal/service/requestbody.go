package service

import (
	"context"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/web"
)

// bodyStallTimeout is how long a client may pause in its body while the backend has yet to
// answer. It is the default of nginx's client_body_timeout.
const bodyStallTimeout = time.Minute

// answerEarly lets a response go out before the request's body has come. By itself
// net/http first reads up to 256 KB of it, for as long as the client cares to take.
// It also ends a request whose body stalls, which would hold a connection to the
// backend and any place in flight.
func answerEarly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength == 0 {
			next.ServeHTTP(w, r)
			return
		}
		body := &trackedBody{Reader: r.Body}
		early := &earlyWriter{ResponseWriter: w, body: body}
		body.onStall = early.abortUnlessAnswered
		defer early.finish()
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		body.onError = cancel
		inner := r.WithContext(ctx) // a copy, since the server goes by the type of r.Body
		inner.Body = body
		next.ServeHTTP(early, inner)
	})
}

// A trackedBody knows whether it has been read to its end.
type trackedBody struct {
	io.Reader
	ended   atomic.Bool
	onStall func() // is called, on another goroutine, when a read has taken bodyStallTimeout
	onError func() // ends the request's context, so that a malformed body is not taken for a failure of the backend

	mu        sync.Mutex // held during a read, which the proxy's transport makes on its own goroutine
	abandoned bool
	stall     *time.Timer // not a read deadline, which would replace the shorter ones of a refusal
}

func (b *trackedBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.abandoned {
		return 0, http.ErrBodyReadAfterClose
	}
	if b.stall == nil {
		b.stall = time.AfterFunc(bodyStallTimeout, b.onStall)
	} else {
		b.stall.Reset(bodyStallTimeout)
	}
	defer b.stall.Stop()
	n, err := b.Reader.Read(p)
	if err == io.EOF {
		b.ended.Store(true)
	} else if err != nil {
		b.onError()
	}
	return n, err
}

// Close leaves the body to the server. The proxy calls it before it returns, and closing
// would wait for the rest of the body, and so hold up the answer.
func (*trackedBody) Close() error { return nil }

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
	answered atomic.Bool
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
	if w.answered.Swap(true) {
		return
	}
	if !w.body.ended.Load() {
		w.Header().Set("Connection", "close")
	}
}

// abortUnlessAnswered fails the read that is under way. Once the backend has answered,
// the two may be streaming to each other, and then the client may pause as it likes.
func (w *earlyWriter) abortUnlessAnswered() {
	if !w.answered.Load() {
		w.readFor(-time.Second)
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
	w.readFor(web.LingerTimeout)
}

func (w *earlyWriter) readFor(d time.Duration) {
	_ = http.NewResponseController(w.ResponseWriter).SetReadDeadline(time.Now().Add(d)) // fails only on a closed connection
}
