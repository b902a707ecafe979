package rulefile

import (
	"cmp"
	"net/url"
	"strconv"
	"strings"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/rules/route"
)

type windowFields struct {
	Limit       scalar `json:"limit"`
	Window      scalar `json:"window"`
	Unit        scalar `json:"unit"`
	Description span   `json:"description"`
}

type endpointFields struct {
	Identifier scalar `json:"identifier"`
	windowFields
}

// readShorthand reads the sections other than routes.
func readShorthand(top *fileFields, tolerance float64) (drafts []*draft) {
	for o := range top.LimitsAPI.all {
		o.field = "each of the limitsAPI"
		f := o.decode()
		r := Rule{Section: LimitsAPI, Key: keyOf(Global, ""), Tolerance: tolerance}
		f.Identifier.require(`"http://example.com/search"`)
		// An identifier such as "payments" is only a name. With a dot or a colon it could be a host.
		if r.Name = f.Identifier.text(); strings.ContainsAny(r.Name, "/.:?#*{}") {
			r.Routes = []route.Pattern{f.Identifier.endpoint()}
			r.Name = r.Routes[0].String()
		}
		r.readWindow(&f.windowFields)
		drafts = append(drafts, &draft{Rule: r, from: o.span, faulty: !f.Identifier.sound() || r.Quota.Per == 0})
	}

	everywhere := func(o object[windowFields], section string, key Key) {
		if o.present() && o.sound() {
			r := Rule{Name: section, Section: section, Routes: []route.Pattern{route.Everything}, Key: key, Tolerance: tolerance}
			r.readWindow(o.decode())
			drafts = append(drafts, &draft{Rule: r, from: o.span})
		}
	}
	if top.LimitsIP.present() && top.LimitByIP.present() {
		top.LimitByIP.fail("limitByIp and limitsIp are two spellings of one field; remove one")
	}
	everywhere(top.LimitsUser, LimitsUser, keyOf(User, "X-User-Id"))
	everywhere(top.LimitsIP, LimitsIP, keyOf(IP, ""))
	everywhere(top.LimitByIP, LimitsIP, keyOf(IP, ""))
	return drafts
}

// readWindow completes r with a limit, a window and its unit.
func (r *Rule) readWindow(f *windowFields) {
	r.Algorithm, r.Cost = algorithms.SlidingWindowCounter{}, 1
	f.Limit.require("10")
	limit, interval := f.Limit.limit()
	r.Quota.Limit = limit
	if interval != "" {
		if f.Window.present() || f.Unit.present() {
			f.Limit.fail("the limit %.40q already has a window; remove window and unit, or write the limit as a number", f.Limit.text())
		}
		r.Quota.Per = r.readInterval(interval, f.Limit)
		return
	}
	f.Window.require("30")
	text := f.Window.text()
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		f.Unit.require(`"seconds"`)
		if _, err := unitNamed(f.Unit.text()); err != nil {
			f.Unit.fail("%v", err)
			return
		}
		text += " " + f.Unit.text()
	} else if f.Unit.present() {
		f.Window.fail("window must be a number, not %.40q; its unit goes in the field unit", text)
	}
	r.Quota.Per = r.readInterval(text, f.Window)
}

// endpoint reads a URL, which may lack its scheme, or its scheme and host.
func (v scalar) endpoint() route.Pattern {
	text := v.text()
	if !strings.Contains(text, "://") && !strings.HasPrefix(text, "/") {
		text = "//" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme == "" && u.Host != "" && u.Path == "" || u.User != nil || strings.ContainsAny(text, "?#*{}") {
		v.fail(`identifier must be a whole URL with no query, password or wildcard, such as "http://example.com/search", ` +
			`or a name with no dot, such as "payments"; for wildcards use routes`)
		return route.Pattern{}
	}
	v.check(route.RefuseExpression(cmp.Or(u.RawPath, u.EscapedPath())))
	pattern := route.Exact(u.EscapedPath())
	if u.Host != "" {
		v.check(pattern.SetHost(u.Host))
	}
	return pattern
}
