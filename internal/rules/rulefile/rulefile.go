// Package rulefile reads rule files, in both their spellings, into one form.
package rulefile

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/rules/route"
	"github.com/ratelimiter/ratelimiter/internal/tolerance"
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
	Overrides map[string]algorithms.Quota // by the normal form of the key

	Cost        int
	Costs       []Cost // the most specific first
	CountStatus []int  // sorted; none means all

	// Tolerance is the rule's own, or else the file's. It is 0 for an in-flight rule.
	Tolerance float64

	Wait, Block time.Duration
	Shadow      bool
	Message     string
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

// A draft is a rule that has yet to be told apart from the others.
type draft struct {
	Rule
	named bool // by the file
	from  value
}

// Load reads the file at path.
func Load(path string) (*File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return Read(path, f)
}

// Read reads a file. Its errors begin with name.
func Read(name string, r io.Reader) (*File, error) {
	root, err := open(name, r)
	if err != nil {
		return nil, err
	}
	if !root.present() {
		root.fail("the file must be an object; put its fields in { }")
	}
	top := root.fields("algorithm", Routes, "onFailure", "tolerance", "trustedProxies", "exempt", "ipv6Bits", "planFrom", "headers", "message", "cors",
		LimitsAPI, LimitsUser, LimitsIP, "limitByIp", "$schema")
	file := &File{
		OnFailure:      ratelimiter.FailurePolicy(top("onFailure").choice(policies...)),
		TrustedProxies: top("trustedProxies").ranges(),
		Exempt:         top("exempt").ranges(),
		PlanHeader:     top("planFrom").planHeader(),
		Headers:        top("headers").style(),
		Origins:        top("cors").origins(),
	}
	bits := top("ipv6Bits")
	if bits.present() && (bits.count() < 1 || bits.count() > 128) {
		bits.fail("ipv6Bits must be from 1 to 128; 64 is the default, and 56 or 48 covers a whole site")
	}
	if root.doc.err != nil {
		return nil, root.doc.err
	}
	if file.Clients, err = web.NewClients(web.ClientOptions{Trusted: file.TrustedProxies, IPv6Bits: bits.count()}); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if slices.ContainsFunc(file.Exempt, func(p netip.Prefix) bool { return p.Bits() == 0 }) {
		top("exempt").fail(`exempt: a range of /0 would switch limiting off; to refuse nobody, give the rules "shadow": true`)
	}
	tolerance := top("tolerance").tolerance(0)
	file.Rules = assignNames(append(file.readRoutes(top, tolerance), readLimits(top, tolerance)...))
	message := top("message").text()
	for i := range file.Rules {
		file.Rules[i].Message = cmp.Or(file.Rules[i].Message, message)
	}
	if root.doc.err != nil {
		return nil, root.doc.err
	}
	return file, nil
}

func (v value) planHeader() string {
	if !v.present() {
		return ""
	}
	source, name, _ := strings.Cut(v.text(), ":")
	name = strings.TrimSpace(name)
	if lookUp(source, []string{"header"}) < 0 || web.CheckToken("", name) != nil {
		v.fail(`planFrom must be a header that your backend or proxy sets, as in "header:X-Plan"; a client could choose anything else`)
	}
	return http.CanonicalHeaderKey(name)
}

func (v value) tolerance(otherwise float64) float64 {
	if !v.present() {
		return otherwise
	}
	tolerance, err := tolerance.Parse(v.text())
	if err != nil {
		v.fail("%s %v", v.field, err)
	}
	return tolerance
}

// policies is in the order of the ratelimiter.FailurePolicy constants.
var policies = []string{"local", "open", "closed"}

// assignNames gives each rule its identity, and a name that no other has.
func assignNames(drafts []draft) []Rule {
	uses := map[string]int{}
	for i := range drafts {
		uses[drafts[i].Name]++
	}
	rules := make([]Rule, len(drafts))
	first := map[string]*draft{} // by name, and by identity
	for i := range drafts {
		d := &drafts[i]
		d.Identity = d.Name + "\n" + strconv.FormatInt(int64(d.Quota.Per), 10)
		if !d.named && uses[d.Name] > 1 {
			d.Name += " per " + FormatDuration(d.Quota.Per)
		}
		for _, label := range []string{d.Name, d.Identity} {
			if other := first[label]; other != nil {
				d.from.fail("two rules are named %.80q, this and the one on line %d; remove one, or give each its own name", d.Name, other.from.line())
				return nil
			}
			first[label] = d
		}
		rules[i] = d.Rule
	}
	return rules
}

func (v value) ranges() (ranges []netip.Prefix) {
	for _, element := range v.list() {
		text := element.text()
		prefix, err := netip.ParsePrefix(text)
		if !strings.Contains(text, "/") {
			var addr netip.Addr
			addr, err = netip.ParseAddr(text)
			prefix = netip.PrefixFrom(addr, addr.BitLen())
		}
		if err != nil {
			element.fail(`%s: %.60q is not an address or a range; write it like "192.0.2.7" or "10.0.0.0/8"`, v.field, text)
		}
		ranges = append(ranges, web.Unmapped(prefix).Masked())
	}
	return ranges
}
