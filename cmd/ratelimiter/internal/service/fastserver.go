package service

import (
	"bufio"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"runtime/debug"

	"github.com/valyala/fasthttp"

	"github.com/ratelimiter/ratelimiter/cmd/internal/daemon"
)

// fastServer serves a handler that has no use for request bodies.
func fastServer(handler fasthttp.RequestHandler, log *slog.Logger) daemon.Server {
	server := &fasthttp.Server{
		Handler:      recovering(handler, log),
		ErrorHandler: writeReadError,
		Logger:       slog.NewLogLogger(log.Handler(), slog.LevelDebug),

		ReadBufferSize: maxHeaderSize,
		ReadTimeout:    daemon.ReadTimeout,
		WriteTimeout:   writeTimeout,
		IdleTimeout:    daemon.IdleTimeout,

		ReduceMemoryUsage: true, // or else each idle connection holds a buffer for the largest headers

		MaxRequestBodySize:           maxBodySize,
		DisablePreParseMultipartForm: true,

		NoDefaultServerHeader: true,
		NoDefaultContentType:  true,
		SecureErrorLogMessage: true,
		CloseOnShutdown:       true,
	}
	return daemon.Server{Serve: func(l net.Listener) error { return server.Serve(bufferingListener{l}) }, Shutdown: server.ShutdownWithContext}
}

// recovering does what net/http does by itself. Under fasthttp a panic would end the process.
func recovering(next fasthttp.RequestHandler, log *slog.Logger) fasthttp.RequestHandler {
	return func(c *fasthttp.RequestCtx) {
		defer func() {
			if cause := recover(); cause != nil {
				log.Error("a request caused a panic", "panic", cause, "stack", string(debug.Stack()))
				c.Response.Reset()
				writeText(c, http.StatusInternalServerError, "Internal Server Error\n")
				c.SetConnectionClose()
			}
		}()
		next(c)
	}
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

const usualRequestSize = 2 << 10

// A bufferingListener saves each request a system call. To hold no buffer while
// a connection is idle, fasthttp reads the first byte of a request by itself.
type bufferingListener struct{ net.Listener }

func (l bufferingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &bufferedConn{conn, bufio.NewReaderSize(conn, usualRequestSize)}, nil
}

type bufferedConn struct {
	net.Conn
	in *bufio.Reader
}

func (c *bufferedConn) Read(p []byte) (int, error) { return c.in.Read(p) }
