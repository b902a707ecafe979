package service

import (
	"bytes"
	"context"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"sync"

	"github.com/valyala/fasthttp"

	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
	"github.com/ratelimiter/ratelimiter/internal/web"
	"github.com/ratelimiter/ratelimiter/requestlimit"
)

// A mode is who asks, and so which headers describe the client's request. None
// falls back on another's, since a client writes whichever its proxy does not.
type mode struct {
	target, method, host string
	required             []string

	// onlyHeaders is for nginx, which drops our body and makes a 500 of any refusal but 401 and 403.
	onlyHeaders bool
}

const (
	defaultMode   = "default"
	keyHeader     = "X-Rate-Limit-Key"
	messageHeader = "X-Rate-Limit-Message"
)

var modes = map[string]mode{
	defaultMode: {"X-Original-Path", "X-Original-Method", "X-Original-Host", []string{keyHeader}, false},
	"traefik":   forwardAuth("X-Forwarded-Uri", "X-Forwarded-Method", "X-Forwarded-Host", false),
	"caddy":     forwardAuth("X-Forwarded-Uri", "X-Forwarded-Method", "X-Forwarded-Host", false),
	"nginx":     forwardAuth("X-Original-Uri", "X-Original-Method", "X-Original-Host", true),
}

func forwardAuth(target, method, host string, onlyHeaders bool) mode {
	return mode{target, method, host, []string{target, method, web.ForwardedFor}, onlyHeaders}
}

var spareCharges = sync.Pool{New: func() any { return new([4]requestlimit.Charge) }}

// authHandler answers auth requests, which ask whether a request that is served elsewhere may go on.
func (s *service) authHandler() fasthttp.RequestHandler {
	m, byBackend := modes[s.mode], s.mode == defaultMode
	return func(c *fasthttp.RequestCtx) {
		q := authRequest{c}
		if c.Request.Header.ContentLength() < 0 && len(c.Request.Header.PeekTrailerKeys()) > 0 { // fasthttp would read them as headers
			writeText(c, http.StatusBadRequest, "Bad Request: leave out the trailers, which could name another key or path than the headers\n")
			return
		}
		for _, name := range m.required {
			if len(q.peek(name)) == 0 {
				s.metrics.badRequests.Inc()
				writeText(c, http.StatusBadRequest, "Bad Request: the "+name+" header is missing, and the "+s.mode+" mode needs it\n")
				return
			}
		}
		req := engine.Request{Method: q.text(m.method), Host: q.text(m.host), Message: fromProxy{q}}
		target := q.text(m.target)
		if byBackend {
			req.Caller, req.Message = q.text(keyHeader), fromBackend{q}
			if target == "" {
				target = q.ownTarget()
			}
		}
		req.Path, req.Query, _ = strings.Cut(target, "?")

		charges := spareCharges.Get().(*[4]requestlimit.Charge) // which nothing needs once the answer is written
		defer spareCharges.Put(charges)
		v := s.decide(context.Background(), &req, charges[:0]) // fasthttp cannot tell when the asker of a held request hangs up
		v.Responder.EachHeader(q.Lines, &v.Decision, func(name, value string) { c.Response.Header.SetCanonical([]byte(name), []byte(value)) })
		if !v.Allowed {
			m.refuse(c, &v)
		}
	}
}

func (m *mode) refuse(c *fasthttp.RequestCtx, v *engine.Verdict) {
	status := v.Responder.StatusOf(&v.Decision)
	contentType, body := v.Responder.Refusal(&v.Decision)
	if wait := web.RetryAfter(&v.Decision); wait > 0 && v.Responder.Message == "" && !v.Responder.JSON {
		body = strings.TrimSpace(body) + ": retry in " + strconv.FormatInt(wait, 10) + "s\n"
	}
	if m.onlyHeaders && status != http.StatusServiceUnavailable {
		status = http.StatusForbidden
		c.Response.Header.Set(messageHeader, strings.TrimSpace(body))
	}
	c.SetStatusCode(status)
	c.SetContentType(contentType)
	c.SetBodyString(body)
}

func writeText(c *fasthttp.RequestCtx, status int, text string) {
	c.SetStatusCode(status)
	c.SetContentType(web.PlainText)
	c.SetBodyString(text)
}

type authRequest struct{ c *fasthttp.RequestCtx }

func (q authRequest) peek(canonical string) []byte {
	return q.c.Request.Header.PeekCanonical([]byte(canonical))
}

// text copies, since a storage may hold a key for longer than fasthttp holds its buffer.
func (q authRequest) text(name string) string { return string(q.peek(name)) }

func (authRequest) BodyValues(string) ([]string, error) { return nil, nil }

func (q authRequest) Lines(name string) (lines []string) {
	for _, line := range q.c.Request.Header.PeekAll(name) {
		if len(line) > 0 {
			lines = append(lines, string(line))
		}
	}
	return lines
}

// ownTarget is the auth request's, which a backend has made of a path. So "//a/b" names no host.
func (q authRequest) ownTarget() string {
	target := q.c.Request.Header.RequestURI()
	for bytes.HasPrefix(target, []byte("//")) {
		target = target[1:]
	}
	return string(target)
}

func (q authRequest) fromListedProxy(t *engine.Trust) bool {
	peer, _ := netip.AddrFromSlice(q.c.RemoteIP())
	return web.AddressOf(peer).In(t.Proxies)
}

// forwarded never falls back on the peer, which is asking for somebody else.
func (q authRequest) forwarded(t *engine.Trust) web.Address {
	return web.Find(t.Relayed, web.Address{}, q.c.Request.Header.PeekAll(web.ForwardedFor))
}

// fromProxy is an auth request whose X-Forwarded-For ends in an entry that the proxy wrote.
type fromProxy struct{ authRequest }

func (q fromProxy) Client(t *engine.Trust) web.Address { return q.forwarded(t) }

// Trusted needs the operator's word, since a proxy passes a client's headers on unless it is told not to.
func (q fromProxy) Trusted(t *engine.Trust) bool { return q.fromListedProxy(t) }

// fromBackend is an auth request whose X-Forwarded-For may be a copy of a client's.
type fromBackend struct{ authRequest }

func (q fromBackend) Client(t *engine.Trust) web.Address {
	if q.fromListedProxy(t) {
		return q.forwarded(t)
	}
	return web.Address{}
}

func (fromBackend) Trusted(*engine.Trust) bool { return true }
