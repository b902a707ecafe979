package web

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/requestlimit"
)

// maxReadAhead bounds how much of its body a held request keeps in memory.
const maxReadAhead = 64 << 10

// WatchingHangUp returns the context in which to admit r, which must be the very request to be served.
func WatchingHangUp(r *http.Request) context.Context {
	if r.ContentLength == 0 {
		return r.Context()
	}
	return requestlimit.WithOnWait(r.Context(), func() { watchHangUp(r) })
}

// watchHangUp lets the context of r, which is about to be held, end when its
// client hangs up. An HTTP/1 server notices that only once the body has been read
// to its end, so a short body is read in the background, and r.Body is replaced
// by one that gives the same bytes.
func watchHangUp(r *http.Request) {
	if r.ProtoMajor != 1 || r.Body == nil || r.ContentLength > maxReadAhead || r.Header["Expect"] != nil {
		return
	}
	if r.Trailer != nil { // the end of the body writes to that map, while a handler may be reading it
		return
	}
	b := &readAheadBody{ReadCloser: r.Body, done: make(chan struct{})}
	r.Body = b
	go b.fill()
}

// A readAheadBody is read into a buffer until its own reader turns up.
type readAheadBody struct {
	io.ReadCloser
	done chan struct{} // closed when fill has returned
	err  error         // that ended fill; read only after done

	mu     sync.Mutex
	buffer bytes.Buffer
	wanted bool // Read has been called
}

func (b *readAheadBody) fill() {
	defer close(b.done)
	chunk := make([]byte, 4<<10)
	for more := true; more; {
		var n int
		n, b.err = b.ReadCloser.Read(chunk)
		b.mu.Lock()
		b.buffer.Write(chunk[:n])
		more = b.err == nil && !b.wanted && b.buffer.Len() < maxReadAhead
		b.mu.Unlock()
	}
}

func (b *readAheadBody) Read(p []byte) (int, error) {
	// What has come is handed over at once: the client may send no more until it is answered.
	if n := b.drain(p); n > 0 || len(p) == 0 {
		return n, nil
	}
	<-b.done
	if n := b.drain(p); n > 0 {
		return n, nil
	}
	if b.err != nil {
		return 0, b.err
	}
	return b.ReadCloser.Read(p)
}

func (b *readAheadBody) drain(p []byte) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.wanted = true
	return copy(p, b.buffer.Next(len(p)))
}

// WaitBounds checks an adapter's options of these names. It returns nil if no request is to be held.
func WaitBounds(maxWait time.Duration, maxWaiting int) (bounds *ratelimiter.WaitBounds, err error) {
	switch {
	case maxWait < 0 || maxWaiting < 0:
		err = fmt.Errorf("MaxWait and MaxWaiting must not be negative, got %v and %d", maxWait, maxWaiting)
	case maxWait > 0:
		bounds = &ratelimiter.WaitBounds{MaxWait: maxWait, MaxWaiting: maxWaiting}
	case maxWaiting > 0:
		err = errors.New("MaxWaiting needs MaxWait, the time for which to hold a request")
	}
	return bounds, err
}
