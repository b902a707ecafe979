package serverlimit

import (
	"math"
	"net/http"
	"strings"
	"time"
)

// A dialect is a family of headers that has one for each number, such as X-RateLimit-Remaining.
// The name of a budget may come before or after that of the number.
type dialect struct {
	prefix          string
	tokensRoundedTo float64
	byEndpoint      bool // each endpoint has budgets of its own, which only their size tells apart
}

var dialects = [...]dialect{
	{prefix: "X-Ratelimit-"}, // GitHub, OpenAI, Groq, Discord, Reddit, Envoy
	{prefix: "Ratelimit-"},   // GitLab, Docker Hub, the IETF's drafts up to 6
	{prefix: "Anthropic-Ratelimit-", tokensRoundedTo: 1000},
	{prefix: "X-Rate-Limit-", byEndpoint: true}, // X
	{prefix: "X-User-Limit-24hour-"},
	{prefix: "X-App-Limit-24hour-"},
	{prefix: "Rate-Limit-"},
}

func (r *limitHeaders) readHeader(name string, values []string) {
	value := strings.TrimSpace(values[0])
	switch name {
	case "Ratelimit":
		eachMember(values, r.readIETFState)
	case "Ratelimit-Policy":
		eachMember(values, r.readIETFPolicy)
	case "X-Shopify-Shop-Api-Call-Limit":
		r.readShopify(value)
	case "X-Ratelimit-Resource":
		r.groupName, r.fromGitHub = value, true
	case "X-Ratelimit-Bucket":
		r.groupName = value
	default:
		for i := range dialects {
			if rest, ok := strings.CutPrefix(name, dialects[i].prefix); ok {
				r.readField(&dialects[i], rest, value)
				return
			}
		}
		// A RoundTripper other than net/http's may not have put the name in its usual form.
		if canonical := http.CanonicalHeaderKey(name); canonical != name {
			r.readHeader(canonical, values)
		}
	}
}

// splitField takes apart the end of a name, such as Remaining, Remaining-Tokens or Input-Tokens-Remaining.
func splitField(rest string) (field, budget string) {
	for _, field := range [...]string{"Remaining", "Limit", "Reset-After", "Reset", "Used", "Resettime"} {
		if after, ok := strings.CutPrefix(rest, field); ok && (after == "" || after[0] == '-') {
			return field, strings.TrimPrefix(after, "-")
		}
		if before, ok := strings.CutSuffix(rest, field); ok && strings.HasSuffix(before, "-") {
			return field, before[:len(before)-1]
		}
	}
	return "", ""
}

func (r *limitHeaders) readField(d *dialect, rest, value string) {
	field, budget := splitField(rest)
	if field == "" {
		return
	}
	p := r.report(hash(d.prefix, budget))
	if p == nil {
		return
	}
	p.describe(d, budget)
	switch field {
	case "Limit":
		p.limit = parseLimit(value)
		if d.byEndpoint {
			r.group = hash(d.prefix, value)
		}
	case "Remaining":
		p.remaining = parseCount(value)
		if _, rest, found := strings.Cut(value, ";"); found { // Docker Hub's "0;w=21600"
			p.window = seconds(parseCount(parseParameters(rest).w))
		}
	case "Used":
		p.used = parseCount(value)
	case "Reset-After":
		if m := parseServerTime(value); m.given() {
			p.reset, p.resetIsExact = m, true
		}
	default:
		if m := parseServerTime(value); m.given() && !p.resetIsExact && (field == "Reset" || !p.reset.given()) {
			p.reset = m
		}
	}
}

// describe fills in what a budget's name implies.
func (p *report) describe(d *dialect, budget string) {
	switch {
	case budget == "":
	case strings.Contains(budget, "Tokens"):
		p.unit, p.steady = tokens, true
		p.roundedTo = max(d.tokensRoundedTo, 1)
	case strings.Contains(budget, "Requests"):
		p.unit, p.steady = requests, true
	case budget == "Minute":
		p.window = time.Minute
	case budget == "Hour":
		p.window = time.Hour
	case budget == "Day":
		p.window = 24 * time.Hour
	}
}

// parseCount reads the first number of a list such as Envoy's "10, 10;w=60", and rounds it down.
func parseCount(value string) float64 {
	n, ok := parseNumber(value)
	if !ok {
		if end := strings.IndexAny(value, ",;"); end >= 0 {
			return parseCount(strings.TrimSpace(value[:end]))
		}
		return unknown
	}
	return math.Floor(n)
}

// parseLimit reads a negative limit, which some servers send for "unlimited", as 0.
func parseLimit(value string) float64 {
	if digits, negative := strings.CutPrefix(value, "-"); negative && parseCount(digits) != unknown {
		return 0
	}
	return parseCount(value)
}

// readShopify reads used/size. The bucket leaks a twentieth of its size a second, and 2 on the smallest plan.
func (r *limitHeaders) readShopify(value string) {
	before, after, _ := strings.Cut(value, "/")
	used, size := parseCount(strings.TrimSpace(before)), parseCount(strings.TrimSpace(after))
	if used == unknown || size < 1 {
		return
	}
	if p := r.report(hash("shopify", "")); p != nil {
		used = min(used+1, size) // a request that has partly leaked may not be shown
		p.limit, p.remaining, p.unit, p.steady = size, size-used, requests, true
		p.reset = serverTime{delay: seconds(used / max(2, size/20)), precision: time.Millisecond}
	}
}

// readTollbooth reads a rate, as a bucket with room for one request.
func (r *limitHeaders) readTollbooth(h http.Header) {
	limit := first(h, "X-Rate-Limit-Limit")
	n, _ := parseNumber(limit)
	if _, decimals, found := strings.Cut(limit, "."); found {
		n -= math.Pow10(-len(decimals)) / 2 // it may have been rounded up
	}
	duration, _ := parseNumber(first(h, "X-Rate-Limit-Duration"))
	if n <= 0 || duration == 0 {
		return
	}
	if p := r.report(hash("tollbooth", "")); p != nil {
		const margin = 1.02 // requests may arrive closer together than they left
		p.unit, p.remaining, p.perSecond = spacing, 0, min(n/duration, maxNumber)/margin
		p.limit = 1 + p.perSecond*0.002 // so that a timer that is 2 ms late does not lower the rate
	}
}
