package frameworks

import (
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/ratelimiter/ratelimiter/httplimit"
)

// Gin has its own kind of middleware.
func Gin(limit *httplimit.Middleware) http.Handler {
	router := gin.New()
	router.Use(func(c *gin.Context) {
		d := limit.Admit(c.Writer, c.Request)
		if !d.Allowed {
			c.Abort()
			return
		}
		defer func() { limit.Settle(c.Request, d, c.Writer.Status()) }()
		c.Request = d.Attach(c.Request)
		c.Next()
	})
	router.GET("/hello", gin.WrapF(hello))
	return router
}
