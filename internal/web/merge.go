package web

import (
	"math"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The first field of a family is the one that tells what remains, if any does.
var families = [...]struct {
	bit        Families
	first, end field
}{
	{Standard, standardRemaining, githubRemaining},
	{GitHub, githubRemaining, ietfState},
	{IETF, ietfState, tollboothLimit},
	{Tollbooth, tollboothLimit, retryAfter},
	{own, ownRemaining, fieldCount},
}

// replaceLooser compares a, family by family, with an earlier limit that has set its headers
// in h. It deletes the families in which a is to be shown instead, and returns them.
func (s *Style) replaceLooser(h http.Header, a *Answer) (replaced Families) {
	replaced = s.Families
	for _, family := range families {
		if replaced&family.bit == 0 {
			continue
		}
		switch earlier := h[s.name(family.first)]; {
		case len(earlier) == 0:
		case !a.hasLimit() || a.Allowed() && remaining(earlier) < uint64(a.Result.Remaining):
			replaced &^= family.bit
		default:
			for f := family.first; f < family.end; f++ {
				delete(h, s.name(f))
			}
		}
	}
	return replaced
}

// ExtractLimits moves the limit headers out of h. It returns nil if there are none.
func ExtractLimits(h http.Header) (limits http.Header) {
	for _, name := range names[:retryAfter] {
		if values, ok := h[name]; ok {
			if limits == nil {
				limits = http.Header{}
			}
			limits[name] = values
			delete(h, name)
		}
	}
	return limits
}

// RestoreLimits puts each family of limits back in h, unless h has since come to
// tell of a stricter limit. A family is never mixed from the two.
func RestoreLimits(h, limits http.Header) {
	extracted := func(name string) bool { return limits[name] != nil }
	for _, family := range families {
		if family.bit == own {
			continue
		}
		members := names[family.first:family.end]
		if first := members[0]; !slices.ContainsFunc(members, extracted) || remaining(h[first]) < remaining(limits[first]) {
			continue
		}
		for _, name := range members {
			delete(h, name)
			if extracted(name) {
				h[name] = limits[name]
			}
		}
	}
}

var quoted = regexp.MustCompile(`"(\\.|[^"\\])*"`)

// remaining is the least that a header's lines report, as numbers or as the r
// parameters of a RateLimit list. Where they say nothing, there is no bound.
func remaining(lines []string) uint64 {
	least := uint64(math.MaxUint64)
	for _, line := range lines {
		if strings.Contains(line, `"`) { // a policy's name may hold anything
			line = quoted.ReplaceAllLiteralString(line, "")
		}
		for field := range strings.FieldsFuncSeq(line, func(c rune) bool { return c == ',' || c == ';' || c == ' ' }) {
			if n, err := strconv.ParseUint(strings.TrimPrefix(field, "r="), 10, 64); err == nil {
				least = min(least, n)
			}
		}
	}
	return least
}
