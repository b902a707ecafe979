package service

import (
	"bufio"
	"context"
	"errors"
	"log"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/ratelimiter/ratelimiter/cmd/internal/daemon"
)

// idleGrace is how long into a shutdown a connection may still begin a request.
// One that is in use is thus closed after an answer that says so.
const idleGrace = 250 * time.Millisecond

// A fastServer serves a handler that has no use for request bodies. fasthttp
// parses and writes the messages, but its Server is not used: that gives every
// connection a buffer for the largest headers, and one for the body it announces.
type fastServer struct {
	handler func(*fasthttp.RequestCtx, *hangUpWatcher)
	log     *log.Logger
	open    inFlight // connections

	stopping context.Context
	stop     context.CancelFunc
}

func newFastServer(handler func(*fasthttp.RequestCtx, *hangUpWatcher), log *log.Logger) *fastServer {
	s := &fastServer{handler: handler, log: log}
	s.stopping, s.stop = context.WithCancel(context.Background())
	return s
}

func (s *fastServer) serve(l net.Listener) error {
	s.open.begin() // so that a shutdown waits for a connection that is just being accepted
	defer s.open.end()
	defer context.AfterFunc(s.stopping, func() { l.Close() })()
	for {
		conn, err := l.Accept()
		if err != nil {
			return err
		}
		s.open.begin()
		go s.serveConn(&lazyConn{Conn: conn})
	}
}

func (s *fastServer) shutdown(ctx context.Context) error {
	s.stop()
	return s.open.wait(ctx)
}

func (s *fastServer) serveConn(conn *lazyConn) {
	defer s.open.end()
	defer conn.Close()

	// Whoever changes idle to false has the connection: a request, or the shutdown.
	var idle atomic.Bool
	idle.Store(true)
	defer context.AfterFunc(s.stopping, func() {
		time.Sleep(idleGrace)
		if idle.Swap(false) {
			conn.Close()
		}
	})()

	in := newRequestReader(conn)
	hangUp := newHangUpWatcher(conn, in)
	defer hangUp.cancel()
	conn.read.wanted = time.Now().Add(daemon.ReadTimeout)
	for in.await() && idle.Swap(false) && s.serveRequest(conn, in, hangUp) {
		idle.Store(true)
		if s.stopping.Err() != nil { // the shutdown may have looked too early
			return
		}
	}
}

// An exchange is the memory of one request, which an idle connection does without.
type exchange struct {
	fasthttp.RequestCtx
	out *bufio.Writer
}

var exchanges = sync.Pool{New: func() any { return &exchange{out: bufio.NewWriterSize(nil, 1<<10)} }}

func (e *exchange) release() {
	e.Request.Reset()
	e.Response.Reset()
	exchanges.Put(e)
}

// serveRequest reports whether the connection can take another.
func (s *fastServer) serveRequest(conn *lazyConn, in *requestReader, hangUp *hangUpWatcher) bool {
	e := exchanges.Get().(*exchange)
	defer e.release()
	e.Init2(conn, s.log, false)
	e.Response.Header.SetNoDefaultContentType(true)
	request, response := &e.Request, &e.Response

	conn.read.wanted = e.Time().Add(daemon.ReadTimeout)
	conn.write.wanted = conn.read.wanted // for a 100 Continue
	err := in.read(request)
	if err == nil {
		s.handler(&e.RequestCtx, hangUp)
		hangUp.stop()
	} else {
		writeReadError(&e.RequestCtx, err)
	}

	keepAlive := err == nil && !request.Header.ConnectionClose() && s.stopping.Err() == nil
	if !keepAlive {
		response.SetConnectionClose()
	} else if !request.Header.IsHTTP11() {
		response.Header.Set("Connection", "keep-alive")
	}
	response.SkipBody = request.Header.IsHead()

	now := time.Now()
	conn.write.wanted, conn.read.wanted = now.Add(writeTimeout), now.Add(daemon.IdleTimeout)
	e.out.Reset(conn)
	return response.Write(e.out) == nil && e.out.Flush() == nil && keepAlive
}

func writeReadError(c *fasthttp.RequestCtx, err error) {
	switch {
	case errors.Is(err, fasthttp.ErrBodyTooLarge):
		writeText(c, http.StatusRequestEntityTooLarge, "The body is over 1 MB; leave it out, since it is ignored\n")
	case errors.As(err, new(*fasthttp.ErrSmallBuffer)):
		writeText(c, http.StatusRequestHeaderFieldsTooLarge, "The headers are over 64 KB\n")
	default:
		writeText(c, http.StatusBadRequest, "Bad Request: it is not valid HTTP, or came too slowly\n")
	}
}
