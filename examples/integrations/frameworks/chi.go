package frameworks

import (
	"net/http"

	"github.com/go-chi/chi/v5"

	"github.com/ratelimiter/ratelimiter/httplimit"
)

// Chi takes the middleware as it is.
func Chi(limit *httplimit.Middleware) http.Handler {
	router := chi.NewRouter()
	router.Use(limit.Handler)
	router.Get("/hello", hello)
	return router
}
