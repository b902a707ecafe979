package outgoing

import (
	"net/http"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/bench/measure"
	"github.com/ratelimiter/ratelimiter/throttle"
)

// cannedResponse answers every request alike, with no network.
type cannedResponse struct{ *http.Response }

func (c cannedResponse) RoundTrip(*http.Request) (*http.Response, error) { return c.Response, nil }

// learning times what a transport adds to a round trip, under limits that never bind.
func learning() measure.Table {
	request := measure.Must(http.NewRequest(http.MethodGet, "http://api.test/users/1", nil))
	limiter := measure.Must(ratelimiter.New(algorithms.NewTokenBucket(1e9, time.Second, 1e9), ratelimiter.Options{}))
	defer limiter.Close()
	timed := func(name string, key func(*http.Request) string, limits []string) measure.Contender {
		header := http.Header{"Content-Type": {"text/plain"}, "Cache-Control": {"no-cache"}}
		for i := 0; i < len(limits); i += 2 {
			header.Set(limits[i], limits[i+1])
		}
		transport := &throttle.Transport{Limiter: limiter, Key: key, Base: cannedResponse{&http.Response{StatusCode: http.StatusOK, Header: header, Body: http.NoBody}}}
		return measure.Contender{Name: name, Sample: func() float64 {
			header.Set("Date", time.Now().UTC().Format(http.TimeFormat))
			return measure.NsPerOp(1, 50_000, func(int, int) { measure.Must(transport.RoundTrip(request)) }) //nolint:bodyclose // it has none
		}}
	}
	row := func(cell string, limits ...string) measure.Row {
		return measure.Compare(cell, timed("by host", nil, limits), timed("by another key", throttle.Global, limits))
	}
	return measure.Table{Title: "ns that Transport adds to a round trip", Rows: []measure.Row{
		row("no limit headers"),
		row("X-RateLimit headers", "X-RateLimit-Limit", "2000000000", "X-RateLimit-Remaining", "1000000000", "X-RateLimit-Reset", "60"),
		row("the IETF's", "RateLimit-Policy", `"default";q=2000000000;w=60`, "RateLimit", `"default";r=1000000000;t=60`),
	}}
}
