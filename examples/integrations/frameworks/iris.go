package frameworks

import (
	"github.com/kataras/iris/v12"

	"github.com/ratelimiter/ratelimiter/httplimit"
)

// Iris has its own kind of middleware.
func Iris(limit *httplimit.Middleware) *iris.Application {
	app := iris.New()
	app.Use(func(c iris.Context) {
		if d := limit.Admit(c.ResponseWriter(), c.Request()); d.Allowed {
			defer func() { limit.Settle(c.Request(), d, c.GetStatusCode()) }()
			c.ResetRequest(d.Attach(c.Request()))
			c.Next()
		}
	})
	app.Get("/hello", iris.FromStd(hello))
	return app
}
