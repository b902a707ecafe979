package service

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/ratelimiter/ratelimiter/requestlimit"
)

// A hangUpWatcher notices that the peer of a fastServer's connection has hung up.
// Watching takes a goroutine, so it is done only while a request is held.
type hangUpWatcher struct {
	ctx    context.Context // ends if the peer hangs up while it is watched
	cancel context.CancelFunc

	conn *lazyConn
	done chan struct{} // closed when the watch ends; nil if there is none
}

func newHangUpWatcher(conn *lazyConn, in *requestReader) *hangUpWatcher {
	w := &hangUpWatcher{conn: conn}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	w.ctx = requestlimit.WithOnWait(w.ctx, func() {
		w.done = make(chan struct{})
		conn.setReadDeadlineNow(time.Time{})
		go func() {
			defer close(w.done)
			if _, err := in.in.Peek(1); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
				w.cancel()
			}
		}()
	})
	return w
}

func (w *hangUpWatcher) stop() {
	if w.done == nil {
		return
	}
	_ = w.conn.SetReadDeadline(time.Unix(1, 0)) // fails only on a closed connection, which ends the read too
	<-w.done
	w.done = nil
	w.conn.setReadDeadlineNow(time.Time{})
}
