package frameworks

import (
	"net/http"

	"github.com/julienschmidt/httprouter"

	"github.com/ratelimiter/ratelimiter/httplimit"
)

// HTTPRouter limits one route; limit.Handler(router) would limit them all.
func HTTPRouter(limit *httplimit.Middleware) http.Handler {
	router := httprouter.New()
	router.Handler(http.MethodGet, "/hello", limit.Handler(http.HandlerFunc(hello)))
	return router
}
