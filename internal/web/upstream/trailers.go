package upstream

import (
	"io"
	"net/http"
	"net/http/httputil"
	"strings"
)

// forwardTrailers passes on the trailers that the request announced. ReverseProxy by itself
// sends only their names, since it copies the request before their values have arrived.
//
// Some backends merge trailers into the headers. So a trailer is dropped if it could
// then replace a header that the limits went by, or say who the client is.
func forwardTrailers(r *httputil.ProxyRequest) {
	for name := range r.Out.Trailer {
		header := http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))
		if r.In.Header[header] != nil || r.In.Header[name] != nil || identifiesClient(header) {
			delete(r.Out.Trailer, name)
		}
	}
	if len(r.Out.Trailer) > 0 && r.Out.Body != nil {
		r.Out.Body = &trailerBody{ReadCloser: r.Out.Body, from: r.In.Trailer, to: r.Out.Trailer}
	}
}

func identifiesClient(canonical string) bool {
	switch canonical {
	case "Authorization", "Cookie", "Forwarded", "Host":
		return true
	}
	return isForwarding(canonical)
}

// A trailerBody fills in the values of the trailers in to, once the body has ended.
type trailerBody struct {
	io.ReadCloser
	from, to http.Header
}

func (b *trailerBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err == io.EOF {
		for name := range b.to {
			b.to[name] = b.from[name]
		}
	}
	return n, err
}
