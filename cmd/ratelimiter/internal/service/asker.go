package service

import (
	"context"
	"errors"
	"os"
	"time"
)

// An asker is the other end of a connection of the fastServer.
type asker struct {
	// present ends if the asker hangs up while it is watched. To watch takes a goroutine,
	// so it is only for a question that is held.
	present context.Context
	leave   context.CancelFunc
	watch   func()

	conn    *lazyConn
	watched chan struct{} // closed when the watch ends; nil if there is none
}

func newAsker(conn *lazyConn, in *requestReader) *asker {
	a := &asker{conn: conn}
	a.present, a.leave = context.WithCancel(context.Background())
	a.watch = func() {
		a.watched = make(chan struct{})
		conn.setReadDeadlineNow(time.Time{})
		go func() {
			defer close(a.watched)
			if _, err := in.in.Peek(1); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
				a.leave()
			}
		}()
	}
	return a
}

func (a *asker) stopWatching() {
	if a.watched == nil {
		return
	}
	_ = a.conn.SetReadDeadline(time.Unix(1, 0)) // fails only on a closed connection, which ends the read too
	<-a.watched
	a.watched = nil
	a.conn.setReadDeadlineNow(time.Time{})
}
