package rulefile

import (
	"net/url"
	"strconv"
	"strings"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/rules/route"
)

// readLimits reads the sections of the second spelling.
func readLimits(top map[string]value) (drafts []draft) {
	for _, v := range top[LimitsAPI].list() {
		if v.field = "each of the limitsAPI"; v.doc.err != nil {
			break
		}
		f := v.fields("identifier", "limit", "window", "unit")
		endpoint := f["identifier"].required(`"http://example.com/search"`).endpoint()
		drafts = append(drafts, limit(v, f, Rule{Name: endpoint.String(), Section: LimitsAPI, Route: endpoint, Key: Key{Source: Global}}))
	}

	everywhere := func(v value, section string, key Key) {
		if v.present() {
			rule := Rule{Name: section, Section: section, Route: route.Everything, Key: key}
			drafts = append(drafts, limit(v, v.fields("limit", "window", "unit"), rule))
		}
	}
	if top[LimitsIP].present() && top["limitByIp"].present() {
		top["limitByIp"].fail("limitByIp and limitsIp are two spellings of one field; remove one")
	}
	everywhere(top[LimitsUser], LimitsUser, Key{User, "X-User-Id"})
	everywhere(top[LimitsIP], LimitsIP, Key{Source: IP})
	everywhere(top["limitByIp"], LimitsIP, Key{Source: IP})
	return drafts
}

// limit completes r with a limit, a window and its unit.
func limit(v value, f map[string]value, r Rule) draft {
	r.Algorithm = algorithms.SlidingWindowCounter{}
	r.Quota.Limit = f["limit"].required("10").count()

	window := f["window"].required("30")
	text := window.text()
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		unit := f["unit"].required(`"seconds"`)
		if _, err := unitNamed(unit.text()); err != nil {
			unit.fail("%v", err)
		}
		text += " " + unit.text()
	} else if f["unit"].present() {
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
		v.fail(`identifier must be a whole URL with no query, password or wildcard, such as "http://example.com/search"; for wildcards use routes`)
		return route.Pattern{}
	}
	pattern := route.Exact(u.EscapedPath())
	if u.Host != "" {
		v.check(pattern.SetHost(u.Host))
	}
	return pattern
}
