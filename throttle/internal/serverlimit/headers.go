package serverlimit

import (
	"hash/maphash"
	"math"
	"net/http"
	"strings"
	"time"
)

// maxReports bounds the budgets that are read from one response.
const maxReports = 8

// unknown is a number that the server did not give.
const unknown = -1

// A report is what a response says of one of the server's budgets.
type report struct {
	id               uint64 // a hash of the budget's name, so that no text of the server's is kept
	limit, remaining float64
	used             float64
	cost             float64 // of this request
	reset            serverTime
	resetIsExact     bool          // it came from Reset-After, which outranks Reset
	window           time.Duration // 0 if not given
	roundedTo        float64       // remaining may be up to this much below the truth
	unit             unit
	steady           bool // it refills evenly, and reset is when it is full
}

// A unit is what a budget counts.
type unit uint8

const (
	unnamed unit = iota
	requests
	tokens
	parallel
	otherUnit
)

// A limitHeaders is all that a response's headers say of limits.
type limitHeaders struct {
	reports [maxReports]report
	n       int

	retryAfter    serverTime
	hasRetryAfter bool    // it has a Retry-After, readable or not
	date          string  // the Date header
	cached        bool    // a cache stored the response, so its numbers are old and may be another client's
	resource      string  // GitHub's name for the budget that this route draws on
	bucket        string  // Discord's
	rate          float64 // requests a second, from a server that says no more
}

var seed = maphash.MakeSeed()

func hash(kind, name string) uint64 {
	return maphash.String(seed, kind)*31 + maphash.String(seed, name)
}

// report finds or adds a budget's report. It returns nil if there are too many.
func (r *limitHeaders) report(id uint64) *report {
	for i := range r.n {
		if r.reports[i].id == id {
			return &r.reports[i]
		}
	}
	if r.n == maxReports {
		return nil
	}
	r.n++
	r.reports[r.n-1] = report{id: id, limit: unknown, remaining: unknown, used: unknown, roundedTo: 1}
	return &r.reports[r.n-1]
}

// read records the limit headers of h, and ignores those that are malformed.
func (r *limitHeaders) read(h http.Header) {
	for name, values := range h {
		if len(values) > 0 && mayBeLimitHeader(name) {
			r.readHeader(name, values)
		}
	}
	if r.rate > 0 {
		r.rate = tollboothRate(first(h, "X-Rate-Limit-Limit"), r.rate)
	}
	for i := range r.n {
		r.reports[i].complete()
	}
	if r.n > 1 {
		r.shareWindows()
	}
}

// shareWindows is for a server that describes one budget in several families of headers,
// of which only some state its window.
func (r *limitHeaders) shareWindows() {
	for i := range r.n {
		for j := range r.n {
			p, other := &r.reports[i], &r.reports[j]
			if p.window == 0 && p.limit != unknown && p.limit == other.limit && p.remaining == other.remaining {
				p.window = other.window
			}
		}
	}
}

// readRetryAfter prefers the milliseconds that OpenAI and Azure send beside the seconds.
func (r *limitHeaders) readRetryAfter(h http.Header) {
	text := first(h, "Retry-After")
	r.retryAfter, r.hasRetryAfter = parseServerTime(text), text != ""
	for _, name := range [...]string{"X-Ms-Retry-After-Ms", "Retry-After-Ms"} {
		if ms, ok := parseNumber(first(h, name)); ok {
			r.retryAfter = serverTime{delay: seconds(ms / 1000), precision: time.Millisecond}
		}
	}
}

// readAge records the headers that tell how old a response is.
func (r *limitHeaders) readAge(h http.Header) {
	age, _ := parseNumber(first(h, "Age"))
	r.cached, r.date = age > 0, first(h, "Date")
}

func first(h http.Header, canonicalName string) string {
	if values := h[canonicalName]; len(values) > 0 {
		return strings.TrimSpace(values[0])
	}
	return ""
}

// mayBeLimitHeader turns most headers away by their first letter.
func mayBeLimitHeader(name string) bool {
	if len(name) < len("ratelimit") {
		return false
	}
	c := name[0] | ' '
	return (c == 'x' || c == 'r' || c == 'a') && strings.Contains(name, "imit")
}

const anthropic = "Anthropic-Ratelimit-"

// prefixes begin the names of the families that have a header for each number.
var prefixes = [...]string{
	"X-Ratelimit-", "Ratelimit-", "X-Rate-Limit-", "Rate-Limit-", anthropic, "X-User-Limit-24hour-", "X-App-Limit-24hour-",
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
		r.resource = value
	case "X-Ratelimit-Bucket":
		r.bucket = value
	case "X-Rate-Limit-Duration":
		r.rate, _ = parseNumber(value) // read divides the limit by it
	default:
		for _, prefix := range prefixes {
			if rest, ok := strings.CutPrefix(name, prefix); ok {
				r.readField(prefix, rest, value)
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

func (r *limitHeaders) readField(prefix, rest, value string) {
	field, budget := splitField(rest)
	if field == "" {
		return
	}
	p := r.report(hash(prefix, budget))
	if p == nil {
		return
	}
	p.describe(prefix, budget)
	switch field {
	case "Limit":
		p.limit = parseLimit(value)
	case "Remaining":
		p.remaining = parseCount(value)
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
func (p *report) describe(prefix, budget string) {
	switch {
	case budget == "":
	case strings.Contains(budget, "Tokens"):
		p.unit, p.steady = tokens, true
		if prefix == anthropic {
			p.roundedTo = 1000
		}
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
	if end := strings.IndexAny(value, ",;"); end >= 0 {
		value = strings.TrimSpace(value[:end])
	}
	if n, ok := parseNumber(value); ok {
		return math.Floor(n)
	}
	return unknown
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

// tollboothRate allows for the limit having been rounded up in its last decimal.
func tollboothRate(limit string, duration float64) float64 {
	n, _ := parseNumber(limit)
	if _, decimals, found := strings.Cut(limit, "."); found {
		n -= math.Pow10(-len(decimals)) / 2
	}
	return max(min(n/duration, maxNumber), 0)
}

// complete works out what the headers imply.
func (p *report) complete() {
	switch {
	case p.used == unknown:
	case p.limit == unknown && p.remaining != unknown:
		p.limit = p.used + p.remaining
	case p.limit != unknown && p.remaining == unknown:
		p.remaining = max(p.limit-p.used, 0)
	}
	if p.limit == 0 { // no wait would bring room, so it means that there is no limit, or no access
		p.remaining = unknown
	}
	if p.limit < max(p.remaining, 1) {
		p.limit = unknown
	}
	if p.unit == otherUnit || p.unit == parallel && p.limit == unknown {
		p.remaining = unknown
	}
	if p.roundedTo > 1 && p.remaining > 0 && math.Mod(p.remaining, p.roundedTo) == 0 {
		p.remaining -= p.roundedTo / 2 // it was rounded to the nearest, so possibly up
	}
	p.steady = p.steady && p.limit != unknown && p.reset.given()
}
