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

	server atomic.Pointer[string]
	delay  atomic.Int64
	spare  atomic.Int64 // the reply that takes this to 0 is lost
	era    atomic.Int64 // odd during a silence; a connection works only in the era in which it was made
	ended  chan struct{}
}

// NewProxy forwards to a server, adding delay to each round trip, until the test ends.
func NewProxy(t T, server string, delay time.Duration) *Proxy {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	p := &Proxy{Addr: l.Addr().String(), ended: make(chan struct{})}
	t.Cleanup(func() {
		_ = l.Close()
		close(p.ended)
	})
	p.Move(server)
	p.SetDelay(delay)
	go func() {
		for client, err := l.Accept(); err == nil; client, err = l.Accept() {
			go p.serve(client)
		}
	}()
	return p
}

// Move sends new connections to another server, as a name that has moved does.
func (p *Proxy) Move(server string) { p.server.Store(&server) }

// SetDelay changes the delay.
func (p *Proxy) SetDelay(delay time.Duration) { p.delay.Store(int64(delay)) }

// LoseReply lets so many replies through, then cuts a connection in place of the next.
func (p *Proxy) LoseReply(after int) { p.spare.Store(int64(after) + 1) }

// Silence drops all traffic, and tells neither end. After resume new connections work, while
// all earlier ones stay silent, as when another machine has taken over the address.
func (p *Proxy) Silence() (resume func()) {
	p.era.Add(1)
	return func() { p.era.Add(1) }
}

// A silenceable passes on nothing that it reads after its era, not even that it was closed.
type silenceable struct {
	net.Conn
	proxy *Proxy
	era   int64
}

func (c silenceable) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if c.proxy.era.Load() != c.era {
		<-c.proxy.ended
		return 0, net.ErrClosed
	}
	return n, err
}

func (p *Proxy) serve(client net.Conn) {
	defer client.Close()
	era := p.era.Load()
	if era%2 == 1 {
		<-p.ended
		return
	}
	server, err := net.Dial("tcp", *p.server.Load())
	if err != nil {
		return
	}
	client, server = silenceable{client, p, era}, silenceable{server, p, era}
	var wg sync.WaitGroup
	wg.Go(func() { relay(client, server, func() (time.Duration, bool) { return 0, p.spare.Add(-1) != 0 }) })
	relay(server, client, func() (time.Duration, bool) { return time.Duration(p.delay.Load()), true })
	wg.Wait()
}

// relay delays each piece from when it came, so that delays overlap as on a network.
func relay(to, from net.Conn, judge func() (delay time.Duration, pass bool)) {
	type piece struct {
		bytes []byte
		due   time.Time
	}
	pieces := make(chan piece, 1024)
	defer close(pieces)
	go func() {
		defer to.Close()
		for p := range pieces {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.bytes) // the other direction will find it closed
		}
	}()
	buffer := make([]byte, 256<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		delay, pass := judge()
		if !pass {
			return
		}
		pieces <- piece{append([]byte(nil), buffer[:n]...), time.Now().Add(delay)}
	}
}
