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
	roundedTo        float64 // remaining may be up to this much below the truth
	perSecond        float64 // if the unit is spacing
	reset            serverTime
	window           time.Duration // 0 if not given
	resetIsExact     bool          // it came from Reset-After, which outranks Reset
	unit             unit
	steady           bool // its name says that it refills evenly
}

// A unit is what a budget counts.
type unit uint8

const (
	unnamed unit = iota
	requests
	tokens
	parallel
	spacing // requests, by a server that gives its rate and not what remains
	otherUnit
)

// A limitHeaders is all that a response's headers say of limits.
type limitHeaders struct {
	reports [maxReports]report
	n       int

	retryAfter    serverTime
	hasRetryAfter bool // it has a Retry-After, readable or not

	group        uint64 // a hash of the name of the reports' group, or 0
	groupName    string // as GitHub or Discord gives it
	fromGitHub   bool
	countsTokens bool
}

var seed = maphash.MakeSeed()

func hash(kind, name string) uint64 {
	h := maphash.String(seed, kind)
	if name != "" {
		h = h*31 + maphash.String(seed, name)
	}
	return h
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
	p := &r.reports[r.n]
	r.n++
	p.id, p.limit, p.remaining, p.used, p.roundedTo = id, unknown, unknown, unknown, 1
	return p
}

// read records the limit headers of a response, and ignores those that are malformed.
func (r *limitHeaders) read(resp *http.Response, onlyRefusals bool) {
	h := resp.Header
	if resp.StatusCode >= http.StatusBadRequest {
		r.readRetryAfter(h)
	}
	if onlyRefusals {
		return
	}
	for name, values := range h {
		if len(values) > 0 && mayBeLimitHeader(name) {
			r.readHeader(name, values)
		}
	}
	if r.n == 0 {
		return
	}
	// A cache stored the response, so its numbers are old and may be another client's.
	if age, _ := parseNumber(first(h, "Age")); age > 0 && resp.StatusCode < http.StatusBadRequest {
		r.n, r.groupName, r.group = 0, "", 0
		return
	}
	saysWhatRemains := false
	for i := range r.n {
		p := &r.reports[i]
		p.complete()
		saysWhatRemains = saysWhatRemains || p.remaining != unknown
		r.countsTokens = r.countsTokens || p.unit == tokens
	}
	if r.n > 1 {
		r.shareWindows()
	}
	if !saysWhatRemains {
		r.group = 0
		r.readTollbooth(h)
	}
}

// shareWindows is for a server that describes one budget in several dialects, of which only some state its window.
func (r *limitHeaders) shareWindows() {
	for i := range r.n {
		for j := range r.n {
			if p, other := &r.reports[i], &r.reports[j]; p.window == 0 && p.limit == other.limit && p.remaining == other.remaining {
				p.window = other.window
			}
		}
	}
}

// nameGroup says which of the server's sets of budgets the reports are of.
func (r *limitHeaders) nameGroup(request *http.Request, model uint64) {
	switch {
	case r.fromGitHub && r.groupName != "":
		r.group = hash(r.groupName, "")
	case r.groupName != "":
		r.group = hash(r.groupName, discordResource(request.URL.Path))
	case model != 0:
		r.group = model
	}
}

// clock reads the clocks only if a time needs them.
func (r *limitHeaders) clock(h http.Header) (c clock) {
	needed := !r.retryAfter.date.IsZero()
	for i := range r.n {
		needed = needed || !r.reports[i].reset.date.IsZero()
	}
	if needed {
		c.now, c.date = time.Now(), parseDate(first(h, "Date"))
		if c.date.IsZero() {
			c.date = c.now
		}
	}
	return c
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

// complete works out what the headers imply.
func (p *report) complete() {
	if p.used != unknown && p.limit != unknown && p.remaining == unknown {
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
