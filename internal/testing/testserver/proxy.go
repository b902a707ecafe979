package testserver

import (
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A Proxy stands before a server, and makes the network between them worse.
type Proxy struct {
	Addr string

	delay time.Duration
	spare atomic.Int64 // the reply that takes this to 0 is lost
}

// NewProxy forwards to a server, adding delay to each round trip, until the test ends.
func NewProxy(t T, server string, delay time.Duration) *Proxy {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { _ = l.Close() })
	p := &Proxy{Addr: l.Addr().String(), delay: delay}
	go func() {
		for client, err := l.Accept(); err == nil; client, err = l.Accept() {
			go p.serve(client, server)
		}
	}()
	return p
}

// LoseReply lets so many replies through, then cuts a connection in place of the next.
func (p *Proxy) LoseReply(after int) { p.spare.Store(int64(after) + 1) }

func (p *Proxy) serve(client net.Conn, addr string) {
	defer client.Close()
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	var wg sync.WaitGroup
	wg.Go(func() { relay(client, server, func() bool { return p.spare.Add(-1) != 0 }) })
	relay(server, client, func() bool { time.Sleep(p.delay); return true })
	wg.Wait()
}

func relay(to, from net.Conn, pass func() bool) {
	defer to.Close()
	buffer := make([]byte, 256<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil || !pass() {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}
