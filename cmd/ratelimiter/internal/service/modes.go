package service

import (
	"context"
	"net/http"
	"net/netip"
	"strconv"

	"github.com/valyala/fasthttp"

	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// A mode is who asks, and so which headers describe the client's request. None
// falls back on another's, since a client writes whichever its proxy does not.
type mode struct {
	target, method, host string
	required             []string
	refusal              int // the status that tells of a 429
}

const (
	defaultMode = "default"
	keyHeader   = "X-Rate-Limit-Key"
)

var modes = map[string]mode{
	defaultMode: {"X-Original-Path", "X-Original-Method", "X-Original-Host", []string{keyHeader}, http.StatusTooManyRequests},
	"traefik":   forwardAuth("X-Forwarded-Uri", "X-Forwarded-Method", "X-Forwarded-Host", http.StatusTooManyRequests),
	"caddy":     forwardAuth("X-Forwarded-Uri", "X-Forwarded-Method", "X-Forwarded-Host", http.StatusTooManyRequests),
	// nginx makes a 500 of any refusal but 401 and 403.
	"nginx": forwardAuth("X-Original-Uri", "X-Original-Method", "X-Original-Host", http.StatusForbidden),
}

func forwardAuth(target, method, host string, refusal int) mode {
	return mode{target, method, host, []string{target, method, web.ForwardedFor}, refusal}
}

// answerer answers questions about requests that are served elsewhere.
func (s *service) answerer() fasthttp.RequestHandler {
	m, byBackend := modes[s.mode], s.mode == defaultMode
	return func(c *fasthttp.RequestCtx) {
		q := question{c}
		for _, name := range m.required {
			if len(q.peek(name)) == 0 {
				s.metrics.badRequests.Inc()
				say(c, http.StatusBadRequest, "Bad Request: the "+name+" header is missing, and the "+s.mode+" mode needs it\n")
				return
			}
		}
		req := engine.Request{Target: q.Header(m.target), Method: q.Header(m.method), Host: q.Header(m.host), Message: fromProxy{q}}
		if byBackend {
			req.Caller, req.Message = q.Header(keyHeader), fromBackend{q}
			if req.Target == "" {
				req.Target = string(c.Request.Header.RequestURI())
			}
		}
		// c is a context too, but one that ends when the drain begins.
		answer := s.decide(context.Background(), &req)
		engine.Style.Each(&answer, func(name string, value []byte) { c.Response.Header.SetCanonical([]byte(name), value) })

		switch status, wait := answer.Status(), answer.RetryAfter(); {
		case wait > 0:
			say(c, m.refusal, "Too Many Requests: retry in "+strconv.FormatInt(wait, 10)+"s\n")
		case status == http.StatusTooManyRequests:
			say(c, m.refusal, "Too Many Requests\n")
		case status != http.StatusOK:
			say(c, status, http.StatusText(status)+"\n")
		}
	}
}

func say(c *fasthttp.RequestCtx, status int, text string) {
	c.SetStatusCode(status)
	c.SetContentType(web.PlainText)
	c.SetBodyString(text)
}

type question struct{ c *fasthttp.RequestCtx }

func (q question) peek(canonical string) []byte {
	return q.c.Request.Header.PeekCanonical([]byte(canonical))
}

// Header copies, since a storage may hold a key for longer than fasthttp holds its buffer.
func (q question) Header(name string) string { return string(q.peek(name)) }

// forwarded never falls back on the peer, which is asking for somebody else.
func (q question) forwarded(t *engine.Trust) web.Address {
	return web.Find(t.Relayed, web.Address{}, q.c.Request.Header.PeekAll(web.ForwardedFor))
}

// fromProxy is a question whose X-Forwarded-For ends in an entry that the asker wrote.
type fromProxy struct{ question }

func (q fromProxy) Client(t *engine.Trust) web.Address { return q.forwarded(t) }

// fromBackend is a question whose X-Forwarded-For may be a copy of a client's.
type fromBackend struct{ question }

func (q fromBackend) Client(t *engine.Trust) web.Address {
	if peer, _ := netip.AddrFromSlice(q.c.RemoteIP()); web.AddressOf(peer).In(t.Proxies) {
		return q.forwarded(t)
	}
	return web.Address{}
}
