// Package rulefile reads rule files, in both their spellings, into one form.
package rulefile

import (
	"net/netip"
	"slices"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/rules/route"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// A File is a valid rule file.
type File struct {
	Rules          []Rule
	OnFailure      ratelimiter.FailurePolicy
	TrustedProxies []netip.Prefix
	Exempt         []netip.Prefix
	Clients        *web.Clients // with TrustedProxies, and the file's ipv6Bits
	PlanHeader     string       // canonical; "" if the file does not say where plans come from
	Headers        web.Style
	Origins        web.Origins
	JSON           bool // refusals have a JSON body
}

// Names returns the name of each rule.
func (f *File) Names() []string {
	names := make([]string, len(f.Rules))
	for i := range names {
		names[i] = f.Rules[i].Name
	}
	return names
}

// WithUnchosenPlans returns a rule that has plans although the file has no planFrom, or nil.
func (f *File) WithUnchosenPlans() *Rule {
	if i := slices.IndexFunc(f.Rules, func(r Rule) bool { return r.Plans != nil }); i >= 0 && f.PlanHeader == "" {
		return &f.Rules[i]
	}
	return nil
}

// A Rule is one limit and the requests that it covers.
type Rule struct {
	Name    string // unique in its file
	Section string // the one that it is written in

	// Identity is what its use is stored under. It does not depend on the other
	// rules, nor change with the limit.
	Identity string

	Routes  []route.Pattern // none for a rule that is used only by its name
	Except  []route.Pattern
	Methods []string // sorted, with GET for HEAD; none means all
	Key     Key

	Algorithm algorithms.Algorithm
	Quota     algorithms.Quota
	Plans     map[string]algorithms.Quota
	overrides *overrides // nil if it has none

	Cost        int
	Costs       []Cost // the most specific first
	CountStatus []int  // sorted; none means all

	// Tolerance is the rule's own, or else the file's. It is 0 for an in-flight rule.
	Tolerance float64

	Wait, Block time.Duration

	// MaxBlock is 0, or at least Block. A block that starts within MaxBlock of the last
	// one's end lasts twice as long, up to MaxBlock.
	MaxBlock time.Duration

	Shadow    bool
	Message   string
	NoHeaders bool // responses to its requests carry no limit headers, only Retry-After
}

// InFlight reports whether the rule limits requests under way, rather than a rate.
func (r *Rule) InFlight() bool { return r.Algorithm == algorithms.InFlight{} }

// lease is how soon the places of a process that has died come back.
const lease = 10 * time.Second

// The sections of a file that hold rules.
const (
	Routes     = "routes"
	LimitsAPI  = "limitsAPI"
	LimitsUser = "limitsUser"
	LimitsIP   = "limitsIp"
)
