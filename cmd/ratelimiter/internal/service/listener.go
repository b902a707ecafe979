package service

import (
	"errors"
	"log/slog"
	"net"
	"time"

	"golang.org/x/time/rate"
)

const acceptRetryDelay = 20 * time.Millisecond

// A retryListener fails only once it is closed. Any other error, such as a lack
// of file descriptors, passes, and meanwhile new connections wait in the backlog.
type retryListener struct {
	net.Listener
	log           *slog.Logger
	oncePerSecond rate.Sometimes
}

func listen(address string, log *slog.Logger) (net.Listener, error) {
	l, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	return &retryListener{Listener: l, log: log, oncePerSecond: rate.Sometimes{Interval: time.Second}}, nil
}

func (l *retryListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err == nil || errors.Is(err, net.ErrClosed) {
			return conn, err
		}
		l.oncePerSecond.Do(func() { l.log.Warn("new connections have to wait", "error", err) })
		time.Sleep(acceptRetryDelay)
	}
}
