package frameworks

import (
	"net/http"

	"github.com/urfave/negroni/v3"

	"github.com/ratelimiter/ratelimiter/httplimit"
)

// Negroni hands its middleware the next handler with each request.
func Negroni(limit *httplimit.Middleware) http.Handler {
	n := negroni.New()
	n.UseFunc(func(w http.ResponseWriter, r *http.Request, next http.HandlerFunc) {
		limit.Handler(next).ServeHTTP(w, r)
	})
	n.UseHandlerFunc(hello)
	return n
}
