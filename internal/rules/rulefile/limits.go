package rulefile

import (
	"net/url"
	"strconv"
	"strings"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/rules/route"
)

// readLimits reads the shorthand sections.
func readLimits(top fields, tolerance float64) (drafts []draft) {
	for _, v := range top(LimitsAPI).list() {
		v.field = "each of the limitsAPI"
		if v.doc.err != nil {
			break
		}
		f := v.fields("identifier", "limit", "window", "unit")
		r := Rule{Section: LimitsAPI, Key: keyOf(Global, ""), Tolerance: tolerance}
		// An identifier such as "payments" is only a name. With a dot or a colon it could be a host.
		if identifier := f("identifier").required(`"http://example.com/search"`); strings.ContainsAny(identifier.text(), "/.:?#*{}") {
			r.Routes = []route.Pattern{identifier.endpoint()}
			r.Name = r.Routes[0].String()
		} else {
			r.Name = identifier.text()
		}
		drafts = append(drafts, limit(v, f, r))
	}

	everywhere := func(v value, section string, key Key) {
		if v.present() {
			rule := Rule{Name: section, Section: section, Routes: []route.Pattern{route.Everything}, Key: key, Tolerance: tolerance}
			drafts = append(drafts, limit(v, v.fields("limit", "window", "unit"), rule))
		}
	}
	if top(LimitsIP).present() && top("limitByIp").present() {
		top("limitByIp").fail("limitByIp and limitsIp are two spellings of one field; remove one")
	}
	everywhere(top(LimitsUser), LimitsUser, keyOf(User, "X-User-Id"))
	everywhere(top(LimitsIP), LimitsIP, keyOf(IP, ""))
	everywhere(top("limitByIp"), LimitsIP, keyOf(IP, ""))
	return drafts
}

// limit completes r with a limit, a window and its unit.
func limit(v value, f fields, r Rule) draft {
	r.Algorithm, r.Cost = algorithms.SlidingWindowCounter{}, 1
	r.Quota.Limit = f("limit").required("10").count()

	window := f("window").required("30")
	text := window.text()
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		unit := f("unit").required(`"seconds"`)
		if _, err := unitNamed(unit.text()); err != nil {
			unit.fail("%v", err)
		}
		text += " " + unit.text()
	} else if f("unit").present() {
		window.fail("window must be a number, not %.40q; its unit goes in the field unit", text)
	}
	var err error
	r.Quota.Per, err = ParseDuration(text)
	window.check(err)
	return draft{Rule: r, from: v}
}

// endpoint reads a URL, which may lack its scheme, or its scheme and host.
func (v value) endpoint() route.Pattern {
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
	pattern := route.Exact(u.EscapedPath())
	if u.Host != "" {
		v.check(pattern.SetHost(u.Host))
	}
	return pattern
}
