// Package config reads envoyproxy/ratelimit's YAML, and matches descriptors against it.
package config

import (
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/tolerance"
)

// A Config is a valid set of files.
type Config struct {
	Domains  map[string]*Domain
	Limits   int    // in all of them
	Tolerant []Kind // those of the limits that have a tolerance, each once
}

// A Kind is what limits must have in common to use one limiter.
type Kind struct {
	Algorithm algorithms.Algorithm // nil for the original's windows, which count refused requests too
	Tolerance float64
}

// A Domain is the descriptors that requests of one name are matched against.
type Domain struct {
	AllOrNone bool

	root node
	file string // that first had it

	overrideReports PendingReports // shared by the limits that calls bring, since each of those lasts for one call
}

// A Limit is the rate limit of one descriptor.
type Limit struct {
	Kind
	Unlimited    bool
	AlwaysCharge bool // a cost is charged even if the call is refused, into debt
	Quota        algorithms.Quota
	CurrentLimit *rls.RateLimitResponse_RateLimit // as a status shows it
	Replaces     []string

	Shadow, QuotaMode bool
	Metadata          *structpb.Struct

	path     []string // as the metrics name it: key or key_value, for each level
	detailed bool
	reports  PendingReports
}

// Share is how much one instance may admit before the storage has answered.
func (l *Limit) Share() int64 {
	return tolerance.Share(l.Tolerance, int64(algorithms.Capacity(l.Algorithm, l.Quota)))
}

// Unit is the unit of a limit.
type Unit = rls.RateLimitResponse_RateLimit_Unit

const day = 24 * time.Hour

var unitLengths = map[Unit]time.Duration{
	rls.RateLimitResponse_RateLimit_SECOND: time.Second,
	rls.RateLimitResponse_RateLimit_MINUTE: time.Minute,
	rls.RateLimitResponse_RateLimit_HOUR:   time.Hour,
	rls.RateLimitResponse_RateLimit_DAY:    day,
	rls.RateLimitResponse_RateLimit_WEEK:   7 * day,
	rls.RateLimitResponse_RateLimit_MONTH:  30 * day,
	rls.RateLimitResponse_RateLimit_YEAR:   365 * day,
}

// Options are the settings that change what a file means.
type Options struct {
	MergeDomains   bool `env:"MERGE_DOMAIN_CONFIG"`           // several files may have one domain
	CalendarMonths bool `env:"USE_CALENDAR_MONTH_RATE_LIMIT"` // a month with no zone is a calendar month in UTC, and not 30 days
	IgnoreDotFiles bool `env:"RUNTIME_IGNOREDOTFILES"`
}

// unixEpoch is what the original aligns its windows to, so its weeks start on Thursdays.
var unixEpoch = time.Unix(0, 0).UTC()

const maxWindow = 100 * 365 * day

// quotaOf returns the quota of a limit that has no zone.
func (o Options) quotaOf(limit *rls.RateLimitResponse_RateLimit) (q algorithms.Quota, err error) {
	length, multiplier := unitLengths[limit.GetUnit()], uint32(1)
	if limit.GetUnitMultiplier() != nil {
		multiplier = limit.GetUnitMultiplier().GetValue()
	}
	switch {
	case length == 0:
		return q, fmt.Errorf("the unit %v is not a length of time", limit.GetUnit())
	case multiplier == 0 || time.Duration(multiplier) > maxWindow/length:
		return q, fmt.Errorf("unit_multiplier must be from 1 to %d for this unit, or left out", maxWindow/length)
	case o.CalendarMonths && limit.GetUnit() == rls.RateLimitResponse_RateLimit_MONTH && multiplier == 1:
		length = algorithms.Month
	}
	return algorithms.Quota{Limit: int(min(uint64(limit.GetRequestsPerUnit()), maxLimit)), Per: length * time.Duration(multiplier), Anchor: unixEpoch}, nil
}

// maxLimit matters only where an int has 32 bits.
const maxLimit = math.MaxInt / 2

// Print writes a line for each limit, as the original's /rlconfig does.
func (c *Config) Print(w io.Writer) {
	for _, name := range slices.Sorted(maps.Keys(c.Domains)) {
		c.Domains[name].root.print(w, name)
	}
}

func (n *node) print(w io.Writer, domain string) {
	if l := n.limit; l != nil {
		fmt.Fprintf(w, "%s.%s: unit=%v requests_per_unit=%d, shadow_mode: %t, quota_mode: %t%s\n",
			domain, strings.Join(l.path, "."), l.CurrentLimit.GetUnit(), l.CurrentLimit.GetRequestsPerUnit(), l.Shadow, l.QuotaMode, l.extras())
	}
	for _, text := range slices.Sorted(maps.Keys(n.children)) {
		n.children[text].print(w, domain)
	}
}

func (l *Limit) extras() (text string) {
	if l.Unlimited {
		return ", unlimited: true"
	}
	if m := l.CurrentLimit.GetUnitMultiplier(); m != nil {
		text += fmt.Sprint(", unit_multiplier: ", m.GetValue())
	}
	if l.Algorithm != nil {
		text += ", algorithm: " + algorithmNames[slices.Index(Algorithms, l.Algorithm)]
	}
	if l.Quota.Burst > 0 {
		text += fmt.Sprint(", burst: ", l.Quota.Burst)
	}
	if !l.Quota.Anchor.Equal(unixEpoch) {
		text += fmt.Sprint(", zone: ", l.Quota.Anchor.Location())
	}
	if l.AlwaysCharge {
		text += ", always_charge: true"
	}
	if l.Tolerance > 0 {
		text += fmt.Sprintf(", tolerance: %.10g%% (a share of %d)", 100*l.Tolerance, l.Share())
	}
	return text
}
