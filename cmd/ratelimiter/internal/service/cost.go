package service

import (
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/ratelimiter/ratelimiter/internal/enforce"
)

// costHeader is how a backend behind -upstream says what a request really cost, as in "tokens=1234, money=7".
// It can be a trailer, since the cost of a stream is known only at its end.
const costHeader = "X-Rate-Limit-Cost"

// settleCosts applies the costs that a backend's response states, and keeps them from the client.
func (s *service) settleCosts(resp *http.Response) error {
	s.takeCosts(resp.Request, resp.Header)
	delete(resp.Trailer, costHeader)                      // or the proxy would announce it
	if resp.StatusCode != http.StatusSwitchingProtocols { // the proxy needs that body as it is, to write to
		resp.Body = &trailedBody{resp.Body, func() { s.takeCosts(resp.Request, resp.Trailer) }}
	}
	return nil
}

func (s *service) takeCosts(r *http.Request, h http.Header) {
	for _, line := range h[costHeader] {
		for item := range strings.SplitSeq(line, ",") {
			rule, number, _ := strings.Cut(item, "=")
			cost, err := strconv.Atoi(strings.TrimSpace(number))
			if err == nil && cost >= 0 {
				_ = enforce.SetCost(r.Context(), strings.TrimSpace(rule), cost) // fails if the rule did not match, which a backend cannot know
			} else {
				s.badCosts.Do(func() { s.log.Warn("ignored a backend's " + costHeader + "; write it like tokens=1234") })
			}
		}
	}
	delete(h, costHeader)
}

// A trailedBody calls atEnd when the trailers have arrived.
type trailedBody struct {
	io.ReadCloser
	atEnd func()
}

func (b *trailedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err == io.EOF {
		b.atEnd()
	}
	return n, err
}
