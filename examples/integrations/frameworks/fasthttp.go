package frameworks

import (
	"net/http"

	"github.com/valyala/fasthttp"
	"github.com/valyala/fasthttp/fasthttpadaptor"

	"github.com/ratelimiter/ratelimiter/httplimit"
)

// FastHTTP has no http.ResponseWriter, so it copies the headers and writes the
// refusal itself.
func FastHTTP(limit *httplimit.Middleware, next fasthttp.RequestHandler) fasthttp.RequestHandler {
	return func(c *fasthttp.RequestCtx) {
		var r http.Request
		if err := fasthttpadaptor.ConvertRequest(c, &r, true); err != nil {
			c.Error("Bad Request", http.StatusBadRequest)
			return
		}
		d, headers := limit.Check(&r), http.Header{}
		limit.SetHeaders(headers, &r, d)
		if d.Allowed {
			defer func() { limit.Settle(&r, d, c.Response.StatusCode()) }()
			next(c)
		} else {
			c.Error(http.StatusText(d.Status), d.Status)
		}
		for name := range headers { // last, since c.Error clears them
			c.Response.Header.Set(name, headers.Get(name))
		}
	}
}
