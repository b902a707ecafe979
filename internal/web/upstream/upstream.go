// Package upstream builds the reverse proxy that every limiting proxy here
// forwards through. Serve it as MergeLimits(proxy), inside the limiter.
package upstream

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"time"
)

// Options say what a backend learns of the way that a request came.
type Options struct {
	// KeepHost sends the client's Host rather than the target's.
	KeepHost bool
	// Trusts reports whether a request came from a proxy whose forwarding headers
	// are to be passed on. If it is nil, none are.
	Trusts func(*http.Request) bool
}

// New returns a reverse proxy to target with a connection pool of its own. A
// dead backend is a 502. An error reads well after the argument's name.
func New(target *url.URL, opts Options) (*httputil.ReverseProxy, error) {
	if err := CheckTarget(target); err != nil {
		return nil, err
	}
	base := *target                         // the caller may go on to change its own
	if !strings.HasPrefix(base.Path, "/") { // as after URL.JoinPath on a bare host
		base.Path, base.RawPath = "/"+base.Path, "/"+base.EscapedPath()
	}
	return &httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { rewrite(r, &base, opts) },
		Transport:     newTransport(),
		BufferPool:    buffers{},
		FlushInterval: 100 * time.Millisecond, // for a slow body of known length; other streams flush at once
	}, nil
}

// CheckTarget returns the error that [New] would.
func CheckTarget(target *url.URL) error {
	if target == nil {
		return errors.New("must not be nil")
	}
	if target.Scheme != "http" && target.Scheme != "https" || target.Hostname() == "" {
		return fmt.Errorf("must be a URL like http://host:port, got %q", target.Redacted())
	}
	return nil
}

func rewrite(r *httputil.ProxyRequest, target *url.URL, opts Options) {
	setURL(r, target)
	if opts.KeepHost && !viaForwardProxy(r.Out) {
		r.Out.Host = r.In.Host
	}
	setForwarding(r, opts.Trusts != nil && opts.Trusts(r.In))
	forwardTrailers(r)
	if r.Out.ContentLength > 0 && r.Out.Body != nil {
		r.Out.Body = &finalBody{ReadCloser: r.Out.Body}
	}
	if user := target.User; user != nil && r.Out.Header.Get("Authorization") == "" {
		password, _ := user.Password()
		r.Out.SetBasicAuth(user.Username(), password)
	}
}

// viaForwardProxy reports whether $HTTP_PROXY will be asked to fetch out. The
// transport then builds a whole URL from out.Host and the path, so a client's
// Host would choose the server.
func viaForwardProxy(out *http.Request) bool {
	proxy, _ := http.ProxyFromEnvironment(out) // the transport reports an error
	return proxy != nil && out.URL.Scheme == "http"
}

func newTransport() *http.Transport {
	return &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		DialContext:           (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSHandshakeTimeout:   10 * time.Second,
		ExpectContinueTimeout: time.Second,
		IdleConnTimeout:       90 * time.Second,
		MaxIdleConnsPerHost:   1024, // the default of 2 dials anew for most requests under load
		ForceAttemptHTTP2:     true,
		DisableCompression:    true, // the encoding is for the client and the backend to agree on
	}
}

type buffer [32 << 10]byte

var bufferPool = sync.Pool{New: func() any { return new(buffer) }}

// buffers spares each response the allocation of a buffer to be copied through.
type buffers struct{}

func (buffers) Get() []byte  { return bufferPool.Get().(*buffer)[:] }
func (buffers) Put(b []byte) { bufferPool.Put((*buffer)(b)) }
