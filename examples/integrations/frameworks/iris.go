package frameworks

import (
	"github.com/kataras/iris/v12"

	"github.com/ratelimiter/ratelimiter/httplimit"
)

// Iris has its own kind of middleware. Settle matters only with Options.Count.
func Iris(limit *httplimit.Middleware) *iris.Application {
	app := iris.New()
	app.Use(func(c iris.Context) {
		if d := limit.Admit(c.ResponseWriter(), c.Request()); d.Allowed {
			c.Next()
			limit.Settle(c.Request(), d, c.GetStatusCode())
		}
	})
	app.Get("/hello", iris.FromStd(hello))
	return app
}
