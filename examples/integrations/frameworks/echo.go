package frameworks

import (
	"net/http"

	"github.com/labstack/echo/v5"

	"github.com/ratelimiter/ratelimiter/httplimit"
)

// Echo is wrapped whole. Inside echo.WrapMiddleware, Options.Count would take an
// error that a handler returns for a 200, since Echo writes it only later.
func Echo(limit *httplimit.Middleware) http.Handler {
	e := echo.New()
	e.GET("/hello", func(c *echo.Context) error {
		if !loggedIn(c.Request()) {
			return echo.ErrUnauthorized
		}
		return c.String(http.StatusOK, "hello")
	})
	return limit.Handler(e)
}
