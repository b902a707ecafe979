package frameworks

import (
	"net/http"

	"github.com/emicklei/go-restful/v3"

	"github.com/ratelimiter/ratelimiter/httplimit"
)

// Restful makes a go-restful filter of the middleware.
func Restful(limit *httplimit.Middleware) http.Handler {
	service := new(restful.WebService)
	service.Filter(restful.HttpMiddlewareHandlerToFilter(limit.Handler))
	service.Route(service.GET("/hello").To(func(r *restful.Request, w *restful.Response) { hello(w, r.Request) }))
	return restful.NewContainer().Add(service)
}
