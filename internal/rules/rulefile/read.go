package rulefile

import (
	"cmp"
	"encoding/json/jsontext"
	"io"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// Load reads the file at path.
func Load(path string) (*File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return Read(path, f)
}

// Read reads a file. Its error has a line for each mistake, which begins with name.
func Read(name string, r io.Reader) (*File, error) {
	doc, err := open(name, r)
	if err != nil {
		return nil, err
	}
	root := object[fileFields]{doc.root()}
	if !root.present() {
		root.fail("the file must be an object; put its fields in { }")
	}
	top := root.decode()
	file := &File{
		OnFailure:      ratelimiter.FailurePolicy(top.OnFailure.choice(policies...)),
		TrustedProxies: readRanges(top.TrustedProxies),
		Exempt:         readRanges(top.Exempt),
		PlanHeader:     top.PlanFrom.planHeader(),
		Headers:        readStyle(top.Headers),
		Origins:        readOrigins(top.CORS),
		JSON:           top.RefusalFormat.choice("text", "json") == 1,
	}
	if slices.ContainsFunc(file.Exempt, func(p netip.Prefix) bool { return p.Bits() == 0 }) {
		top.Exempt.fail(`exempt: a range of /0 would switch limiting off; to refuse nobody, give the rules "shadow": true`)
	}
	options := web.ClientOptions{IPv6Bits: top.IPv6Bits.ipv6Bits(), Trusted: file.TrustedProxies}
	if file.Clients, err = web.NewClients(options); err != nil {
		top.TrustedProxies.fail("%v", err)
		options.Trusted = nil // so that the rules can still be checked
		file.Clients, _ = web.NewClients(options)
	}
	file.Rules = readRules(top, file.Clients)
	if err := doc.err(); err != nil {
		return nil, err
	}
	return file, nil
}

type fileFields struct {
	Algorithm      scalar                       `json:"algorithm"`
	Routes         list[object[ruleFields]]     `json:"routes"`
	OnFailure      scalar                       `json:"onFailure"`
	Tolerance      scalar                       `json:"tolerance"`
	TrustedProxies list[scalar]                 `json:"trustedProxies"`
	Exempt         list[scalar]                 `json:"exempt"`
	IPv6Bits       scalar                       `json:"ipv6Bits"`
	PlanFrom       scalar                       `json:"planFrom"`
	Headers        list[scalar]                 `json:"headers"`
	Message        scalar                       `json:"message"`
	RefusalFormat  scalar                       `json:"refusalFormat"`
	CORS           list[scalar]                 `json:"cors"`
	LimitsAPI      list[object[endpointFields]] `json:"limitsAPI"`
	LimitsUser     object[windowFields]         `json:"limitsUser"`
	LimitsIP       object[windowFields]         `json:"limitsIp"`
	LimitByIP      object[windowFields]         `json:"limitByIp"`
	Description    span                         `json:"description"`
	Schema         span                         `json:"$schema"`
}

// policies is in the order of the ratelimiter.FailurePolicy constants.
var policies = []string{"local", "open", "closed"}

// A draft is a rule that has yet to be told apart from the others.
type draft struct {
	Rule
	named  bool // by the file
	faulty bool // so a name that is made from its fields means nothing
	from   span
}

func readRules(top *fileFields, clients *web.Clients) []Rule {
	defaults := Rule{Section: Routes, Algorithm: top.Algorithm.algorithm(choices[0]), Cost: 1, Tolerance: top.Tolerance.tolerance(0)}
	var drafts []*draft
	for o := range top.Routes.all {
		o.field = "each of the routes"
		drafts = append(drafts, readRule(o, defaults, clients))
	}
	drafts = append(drafts, readShorthand(top, defaults.Tolerance)...)
	rules := assignNames(slices.DeleteFunc(drafts, func(d *draft) bool { return d.faulty && !d.named }))
	message := top.Message.text()
	for i := range rules {
		rules[i].Message = cmp.Or(rules[i].Message, message)
	}
	return rules
}

// assignNames gives each rule its identity, and a name that no other has.
func assignNames(drafts []*draft) []Rule {
	uses := map[string]int{}
	for i := range drafts {
		uses[drafts[i].Name]++
	}
	rules := make([]Rule, len(drafts))
	first := map[string]*draft{} // by name, and by identity
	for i := range drafts {
		d := drafts[i]
		d.Identity = d.Name + "\n" + strconv.FormatInt(int64(d.Quota.Per), 10)
		if !d.named && uses[d.Name] > 1 {
			d.Name += " per " + FormatDuration(d.Quota.Per)
		}
		for _, label := range []string{d.Name, d.Identity} {
			if other := first[label]; other != nil && !d.from.doc.hopeless() {
				d.from.fail("two rules are named %.80q, this and the one on line %d; remove one, or give each its own name", d.Name, d.from.doc.line(other.from.at))
				break
			}
			first[label] = d
		}
		rules[i] = d.Rule
	}
	return rules
}

func (v scalar) ipv6Bits() int {
	bits := v.count()
	if v.present() && (bits < 1 || bits > 128) {
		v.fail("ipv6Bits must be from 1 to 128; 64 is the default, and 56 or 48 covers a whole site")
		return 128 // with which no override is at odds
	}
	return bits
}

func (v scalar) planHeader() string {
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

func readRanges(l list[scalar]) (ranges []netip.Prefix) {
	for element := range l.all {
		text := element.text()
		prefix, err := netip.ParsePrefix(text)
		if !strings.Contains(text, "/") {
			var addr netip.Addr
			addr, err = netip.ParseAddr(text)
			prefix = netip.PrefixFrom(addr, addr.BitLen())
		}
		if err != nil {
			element.fail(`%s: %.60q is not an address or a range; write it like "192.0.2.7" or "10.0.0.0/8"`, l.field, text)
			continue
		}
		ranges = append(ranges, web.Unmapped(prefix).Masked())
	}
	return ranges
}

// familyNames is in the order of the bits of web.Families.
var familyNames = []string{"standard", "github", "ietf", "tollbooth", "none"}

type ownHeaderFields struct {
	Limit     scalar `json:"limit"`
	Remaining scalar `json:"remaining"`
	Reset     scalar `json:"reset"`
}

// readStyle reads a list of families, and of objects that hold the user's own names.
func readStyle(l list[scalar]) (style web.Style) {
	if !l.present() {
		style.Families = web.Standard
	}
	elements := slices.Collect(l.all)
	var own []object[ownHeaderFields]
	for _, element := range elements {
		if element.json().Kind() == jsontext.KindBeginObject {
			own = append(own, object[ownHeaderFields](element))
			continue
		}
		switch i := element.choice(familyNames...); {
		case !element.sound():
		case familyNames[i] != "none":
			style.Families |= 1 << i
		case len(elements) > 1:
			element.fail(`headers has "none" beside others; remove one or the other`)
		}
	}
	for i, element := range own {
		f := element.decode()
		if i > 0 || !f.Limit.present() && !f.Remaining.present() && !f.Reset.present() && !f.Limit.excused {
			element.fail(`headers takes one object of your own names, as in {"limit": "X-Limit", "remaining": "X-Left", "reset": "X-Reset"}`)
			break
		}
		element.check(style.AddOwn(f.Limit.text(), f.Remaining.text(), f.Reset.text()))
	}
	return style
}

func readOrigins(l list[scalar]) (origins web.Origins) {
	for element := range l.all {
		origin, err := web.ParseOrigin(element.text())
		element.check(err)
		origins = append(origins, origin)
	}
	return origins
}
