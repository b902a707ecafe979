package daemon

import (
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"os"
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

func listen(network, address string, log *slog.Logger) (net.Listener, error) {
	if network == "unix" {
		removeStaleSocket(address)
	}
	l, err := net.Listen(network, address)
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

// removeStaleSocket removes one that a killed process has left.
func removeStaleSocket(path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	if conn, err := net.Dial("unix", path); err == nil {
		conn.Close()
	} else {
		_ = os.Remove(path) // if it stays, listening fails and says so
	}
}
