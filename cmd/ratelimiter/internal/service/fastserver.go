package service

import (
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
		LazyRequestTime:       true,
	}
	return daemon.Server{Serve: func(l net.Listener) error { return server.Serve(fastListener{l}) }, Shutdown: server.ShutdownWithContext}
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
