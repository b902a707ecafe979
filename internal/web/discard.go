package web

import (
	"errors"
	"io"
	"net/http"
	"time"
)

const (
	// A refusal waits this long for a small body, so as to keep the connection.
	bodyGrace    = 10 * time.Millisecond
	maxSmallBody = 256 << 10

	// LingerTimeout is how long the rest of a body is read after the answer. To close on a
	// client that is still sending resets the connection, which can lose the answer.
	LingerTimeout = 2 * time.Second
)

// DiscardBody lets a refusal go out at once. To keep an HTTP/1 connection, net/http would
// first read the request's body, for as long as the client cares to take.
func DiscardBody(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength == 0 || r.ProtoMajor != 1 || r.Body == nil {
		return
	}
	control := http.NewResponseController(w)
	// To read the body of a client that expects a 100 would ask it to send one.
	if r.Header["Expect"] == nil && r.ContentLength <= maxSmallBody && control.SetReadDeadline(time.Now().Add(bodyGrace)) == nil {
		if _, err := io.CopyN(io.Discard, r.Body, maxSmallBody+1); errors.Is(err, io.EOF) && control.SetReadDeadline(time.Time{}) == nil {
			return
		}
	}
	w.Header().Set("Connection", "close")
	_ = control.SetReadDeadline(time.Now().Add(LingerTimeout)) // without one, the server's own timeouts apply
}
