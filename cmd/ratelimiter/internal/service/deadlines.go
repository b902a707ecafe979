package service

import (
	"net"
	"time"
)

// A connection's deadlines move three times a request, and the timers would cost
// about half as much as the decision. A lazyConn sets the one that is wanted only
// when a read or write is about to depend on it, and it is out by more than this.
const deadlineSlack = time.Second

// A lazyConn is for one goroutine, though another may close it.
type lazyConn struct {
	net.Conn
	read, write deadline
}

type deadline struct{ wanted, set time.Time }

// apply fails only on a closed connection, which the read or write will report.
func (d *deadline) apply(set func(time.Time) error) {
	if d.wanted.Sub(d.set).Abs() > deadlineSlack && set(d.wanted) == nil {
		d.set = d.wanted
	}
}

func (c *lazyConn) Read(p []byte) (int, error) {
	c.read.apply(c.SetReadDeadline)
	return c.Conn.Read(p)
}

func (c *lazyConn) Write(p []byte) (int, error) {
	c.write.apply(c.SetWriteDeadline)
	return c.Conn.Write(p)
}

// setReadDeadlineNow leaves a later Read nothing to set.
func (c *lazyConn) setReadDeadlineNow(t time.Time) {
	c.read = deadline{t, t}
	_ = c.SetReadDeadline(t) // as in apply
}
