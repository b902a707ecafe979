package frameworks

import (
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/ratelimiter/ratelimiter/httplimit"
)

// Gin has its own kind of middleware. Settle matters only with Options.Count.
func Gin(limit *httplimit.Middleware) http.Handler {
	router := gin.New()
	router.Use(func(c *gin.Context) {
		d := limit.Admit(c.Writer, c.Request)
		if !d.Allowed {
			c.Abort()
			return
		}
		c.Request = d.Attach(c.Request)
		c.Next()
		limit.Settle(c.Request, d, c.Writer.Status())
	})
	router.GET("/hello", gin.WrapF(hello))
	return router
}
