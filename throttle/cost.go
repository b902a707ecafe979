package throttle

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
)

// SetCost settles what a response's request was charged to its actual cost, under the limit
// of that Name. It can be called once the headers are in, or after the body has been read.
// 0 is a refund, and more than was charged makes later requests wait. Only the first call for
// a limit counts. After a redirect, it settles the last request.
//
// It fails unless resp came through a [Transport] with such a limit, and with a Name,
// a Cost or Also.
func SetCost(resp *http.Response, limit string, actual int) error {
	limit = cmp.Or(limit, defaultName)
	if resp != nil && resp.Request != nil {
		calls, _ := resp.Request.Context().Value(callsKey{}).([]*call)
		for _, c := range slices.Backward(calls) {
			for i := range 1 + len(c.t.Also) {
				if cmp.Or(c.t.limit(i).Name, defaultName) == limit {
					// The request's context has often ended by the time its body has been read.
					return c.charges[i].Bucket.Settle(context.WithoutCancel(c.ctx), c.taken[i], actual)
				}
			}
		}
	}
	return fmt.Errorf("throttle.SetCost: the response did not come through a Transport with a limit named %q", limit)
}

const defaultName = "default"

// callsKey finds a response's calls, of which there are several if one Transport is another's Base.
type callsKey struct{}

// settles is false for a transport that only counts requests, which is spared the copy of each that SetCost needs.
func (t *Transport) settles() bool { return t.Name != "" || t.Cost != nil || len(t.Also) > 0 }

// attachTo lets SetCost find c.
func (c *call) attachTo(resp *http.Response, sent *http.Request) {
	if !c.t.settles() {
		return
	}
	r := cmp.Or(resp.Request, sent)
	inner, _ := r.Context().Value(callsKey{}).([]*call)
	resp.Request = r.WithContext(context.WithValue(r.Context(), callsKey{}, append(slices.Clip(inner), c)))
}
