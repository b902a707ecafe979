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
	"path"
	"slices"
	"strings"
	"sync"
	"time"
)

// New returns a reverse proxy to target with a connection pool of its own. A
// dead backend is a 502. An error reads well after the argument's name.
func New(target *url.URL) (*httputil.ReverseProxy, error) {
	if target == nil {
		return nil, errors.New("must not be nil")
	}
	if target.Scheme != "http" && target.Scheme != "https" || target.Hostname() == "" {
		return nil, fmt.Errorf("must be a URL like http://host:port, got %q", target.Redacted())
	}
	base := *target                         // the caller may go on to change its own
	if !strings.HasPrefix(base.Path, "/") { // as after URL.JoinPath on a bare host
		base.Path, base.RawPath = "/"+base.Path, "/"+base.EscapedPath()
	}
	return &httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { rewrite(r, &base) },
		Transport:     newTransport(),
		BufferPool:    buffers{},
		FlushInterval: 100 * time.Millisecond, // for a slow body of known length; other streams flush at once
	}, nil
}

func rewrite(r *httputil.ProxyRequest, target *url.URL) {
	r.Out.URL.Opaque = "" // it would be sent in place of the path that was limited
	if len(target.Path) > 1 {
		confine(r.Out.URL)
	}
	r.SetURL(target)
	for name := range r.Out.Header {
		if isForwarding(name) {
			delete(r.Out.Header, name)
		}
	}
	r.SetXForwarded()
	if user := target.User; user != nil && r.Out.Header.Get("Authorization") == "" {
		password, _ := user.Password()
		r.Out.SetBasicAuth(user.Username(), password)
	}
}

// confine resolves dot segments, which would otherwise climb out of the target's path.
func confine(u *url.URL) {
	if strings.Contains(u.Path, "..") && slices.Contains(strings.Split(u.Path, "/"), "..") {
		u.Path, u.RawPath = path.Clean("/"+u.Path), ""
	}
}

// isForwarding reports whether a backend would take a header for a proxy's word.
func isForwarding(name string) bool {
	if strings.Contains(name, "_") { // CGI and its heirs read it as a dash
		name = http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))
	}
	switch name {
	case "X-Real-Ip", "X-Client-Ip", "True-Client-Ip", "Cf-Connecting-Ip":
		return true
	}
	return strings.HasPrefix(name, "X-Forwarded-")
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
