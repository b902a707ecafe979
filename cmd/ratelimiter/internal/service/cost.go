package service

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter/requestlimit"
)

// costHeader is how a backend behind -upstream says what a request really cost, as in "tokens=1234, money=7".
// It can be a trailer, since the cost of a stream is known only at its end.
const costHeader = "X-Rate-Limit-Cost"

const (
	// A client often leaves as soon as it has read the answer, just before the trailer. So the
	// response is read on for this long, or for so many bytes.
	trailerGrace   = 2 * time.Second
	maxUnreadBytes = 1 << 20
)

// A costTransport applies the costs that a backend's response states, and keeps them from the client.
type costTransport struct {
	service *service
	next    http.RoundTripper
}

func (t costTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
	detach := context.AfterFunc(r.Context(), cancel) // which ends with the handler at the latest
	// The proxy passes on a 1xx response from a hook of its own, which runs after this one.
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{Got1xxResponse: func(_ int, h textproto.MIMEHeader) error {
		delete(h, costHeader)
		return nil
	}})
	resp, err := t.next.RoundTrip(r.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	_, announced := resp.Trailer[costHeader]
	mayHaveTrailer := announced || resp.ContentLength < 0 && resp.Header[costHeader] == nil
	t.service.takeCosts(r, resp.Header)
	delete(resp.Trailer, costHeader)                      // or the proxy would announce it
	if resp.StatusCode == http.StatusSwitchingProtocols { // the proxy needs that body as it is, to write to
		return resp, nil
	}
	body := &trailedBody{ReadCloser: resp.Body, atEnd: func() { t.service.takeCosts(r, resp.Trailer) }}
	resp.Body = body
	if mayHaveTrailer && detach() {
		body.cancelSoon = sync.OnceFunc(func() { time.AfterFunc(trailerGrace, cancel) })
		context.AfterFunc(r.Context(), body.cancelSoon)
	}
	return resp, nil
}

func (s *service) takeCosts(r *http.Request, h http.Header) {
	for _, line := range h[costHeader] {
		for item := range strings.SplitSeq(line, ",") {
			item = strings.TrimSpace(item)
			if item != "" && !s.setCost(r, item) {
				s.badCosts.Do(func() {
					s.log.Warn("ignored a backend's "+costHeader+"; write a rule's name and a whole number, like tokens=1234",
						"value", fmt.Sprintf("%.80s", item))
				})
			}
		}
	}
	delete(h, costHeader)
}

// setCost reports whether item is a cost for one of the rules.
func (s *service) setCost(r *http.Request, item string) bool {
	rule, number, found := strings.CutLast(item, "=") // a name may have one too
	if !found {
		return false
	}
	rule = strings.TrimSpace(rule)
	cost, err := strconv.Atoi(strings.TrimSpace(number))
	if err != nil || cost < 0 {
		return false
	}
	// A backend cannot know which rules matched, so only a name that none has is its mistake.
	d, _ := requestlimit.FromContext(r.Context())
	if _, matched := d.ResultOf(rule); !matched {
		return s.engine.Rule(rule) != nil
	}
	requestlimit.SetCost(r.Context(), rule, cost)
	return true
}

// A trailedBody calls atEnd when the trailers have arrived.
type trailedBody struct {
	io.ReadCloser
	atEnd      func()
	ended      bool
	cancelSoon func() // nil unless the rest is to be read at Close
}

func (b *trailedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.ended = err != nil
	if err == io.EOF {
		b.atEnd()
	}
	return n, err
}

func (b *trailedBody) Close() error {
	if !b.ended && b.cancelSoon != nil {
		b.cancelSoon()
		_, _ = io.CopyN(io.Discard, b, maxUnreadBytes) // after an error the estimate stays charged
	}
	return b.ReadCloser.Close()
}
