package decide

import (
	"math"
	"strconv"
	"time"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// Headers say whether to send the limit headers, and under which names.
type Headers struct {
	Enabled   bool   `env:"LIMIT_RESPONSE_HEADERS_ENABLED"`
	Limit     string `env:"LIMIT_LIMIT_HEADER" envDefault:"RateLimit-Limit"`
	Remaining string `env:"LIMIT_REMAINING_HEADER" envDefault:"RateLimit-Remaining"`
	Reset     string `env:"LIMIT_RESET_HEADER" envDefault:"RateLimit-Reset"`
}

func (it *item) capacity() int64 { return int64(algorithms.Capacity(it.Algorithm, it.Quota)) }

// refuses reports whether its status is OVER_LIMIT.
func (it *item) refuses() bool { return it.limited() && it.over && !it.Shadow }

func (d *Decider) isQuota(it *item) bool {
	if it.Limit == nil {
		return d.opts.QuotaMode
	}
	return !it.Unlimited && (it.QuotaMode || d.opts.QuotaMode)
}

func (d *Decider) respond(req *rls.RateLimitRequest, items []item) *rls.RateLimitResponse {
	response := &rls.RateLimitResponse{OverallCode: rls.RateLimitResponse_OK, Statuses: make([]*rls.RateLimitResponse_DescriptorStatus, len(items))}
	for i := range items {
		response.Statuses[i] = items[i].status()
	}
	retryAfter := d.retryAfter(items)
	if retryAfter > 0 && d.opts.Shadow {
		d.Metrics.globalShadow.Inc()
	} else if retryAfter > 0 {
		response.OverallCode = rls.RateLimitResponse_OVER_LIMIT
	}
	if d.opts.Headers.Enabled {
		d.addHeaders(response, items, retryAfter)
	}
	if d.opts.Metadata {
		response.DynamicMetadata = metadataOf(req, items)
	}
	return response
}

func (it *item) status() *rls.RateLimitResponse_DescriptorStatus {
	s := &rls.RateLimitResponse_DescriptorStatus{Code: rls.RateLimitResponse_OK}
	switch {
	case it.Limit == nil:
		return s
	case it.Unlimited:
		s.LimitRemaining = math.MaxUint32
		return s
	case it.refuses():
		s.Code = rls.RateLimitResponse_OVER_LIMIT
	}
	// Envoy can make a Retry-After of this, so for a refusal it is when a retry would pass.
	wait := it.resetAfter
	if it.over && it.retryAfter != algorithms.Never {
		wait = it.retryAfter
	}
	s.CurrentLimit, s.DurationUntilReset = it.CurrentLimit, &durationpb.Duration{Seconds: web.Seconds(wait)}
	if !it.over {
		s.LimitRemaining = uint32(max(it.capacity()-it.used, 0))
	}
	return s
}

// retryAfter is 0 unless the request is refused: by any ordinary descriptor, or by all its quotas.
func (d *Decider) retryAfter(items []item) (wait time.Duration) {
	soonestQuota, quotas := algorithms.Never, 0
	for i := range items {
		var own time.Duration
		if items[i].refuses() {
			own = items[i].retryAfter
		}
		if d.isQuota(&items[i]) {
			soonestQuota = min(soonestQuota, own)
			quotas++
		} else {
			wait = max(wait, own)
		}
	}
	if quotas > 0 {
		return max(wait, soonestQuota)
	}
	return wait
}

// addHeaders shows the last ordinary descriptor that is over, or else the first with least remaining.
func (d *Decider) addHeaders(response *rls.RateLimitResponse, items []item, retryAfter time.Duration) {
	var shown *rls.RateLimitResponse_DescriptorStatus
	for i, s := range response.GetStatuses() {
		if it := &items[i]; it.limited() && (shown == nil || s.GetLimitRemaining() < shown.GetLimitRemaining() || it.refuses() && !d.isQuota(it)) {
			shown = s
		}
	}
	if shown == nil || shown.GetLimitRemaining() == math.MaxUint32 { // which stands for no limit
		return
	}
	add := func(name string, n int64) {
		response.ResponseHeadersToAdd = append(response.ResponseHeadersToAdd, &core.HeaderValue{Key: name, Value: strconv.FormatInt(n, 10)})
	}
	add(d.opts.Headers.Limit, int64(shown.GetCurrentLimit().GetRequestsPerUnit()))
	add(d.opts.Headers.Remaining, int64(shown.GetLimitRemaining()))
	add(d.opts.Headers.Reset, shown.GetDurationUntilReset().GetSeconds())
	if response.GetOverallCode() != rls.RateLimitResponse_OVER_LIMIT || retryAfter == algorithms.Never {
		return
	}
	for i := range items {
		if it := &items[i]; it.limited() && !it.over && !it.Shadow && !it.isRefund && !d.isQuota(it) {
			retryAfter = max(retryAfter, it.untilRoom())
		}
	}
	add("Retry-After", web.Seconds(retryAfter))
}

// untilRoom is for a limit that a refused request has itself used up, and that would refuse the retry.
func (it *item) untilRoom() time.Duration {
	lacking := it.used + int64(it.cost) - it.capacity()
	switch {
	case lacking <= 0:
		return 0
	case it.Algorithm == algorithms.TokenBucket{}:
		return min(it.resetAfter, time.Duration(float64(it.Quota.Per)/float64(it.Quota.Limit)*float64(lacking)))
	}
	return it.resetAfter
}
