package service

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/ratelimiter/ratelimiter/requestlimit"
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
		return s.engine.HasRule(rule)
	}
	requestlimit.SetCost(r.Context(), rule, cost)
	return true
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
