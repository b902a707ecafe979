package service

import (
	"bufio"
	"net"
	"time"
)

type fastListener struct{ net.Listener }

func (l fastListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	const usualRequestSize = 2 << 10
	return &fastConn{Conn: conn, in: bufio.NewReaderSize(conn, usualRequestSize)}, nil
}

// A fastConn spares each request two costs of fasthttp's server. That reads a request's first byte by
// itself, which would be one more system call. It also moves the deadlines three times, which would be
// three changes of a timer. A fastConn is for one goroutine, though another may close it.
type fastConn struct {
	net.Conn
	in          *bufio.Reader
	read, write deadline
}

// A deadline is set only when a read or a write is about to depend on it, and it is out by more than a second.
type deadline struct{ wanted, set time.Time }

// apply fails only on a closed connection, which the read or write will report.
func (d *deadline) apply(set func(time.Time) error) {
	if d.wanted.Sub(d.set).Abs() > time.Second && set(d.wanted) == nil {
		d.set = d.wanted
	}
}

func (c *fastConn) SetReadDeadline(t time.Time) error {
	c.read.wanted = t
	return nil
}

func (c *fastConn) SetWriteDeadline(t time.Time) error {
	c.write.wanted = t
	return nil
}

func (c *fastConn) Read(p []byte) (int, error) {
	if c.in.Buffered() == 0 {
		c.read.apply(c.Conn.SetReadDeadline)
	}
	return c.in.Read(p)
}

func (c *fastConn) Write(p []byte) (int, error) {
	c.write.apply(c.Conn.SetWriteDeadline)
	return c.Conn.Write(p)
}
