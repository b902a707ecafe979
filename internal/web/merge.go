package web

import (
	"math"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ratelimiter/ratelimiter/requestlimit"
)

// replaceLooser compares d, family by family, with an earlier limit that has set its headers
// in h. It deletes the families in which d is to be shown instead, and returns them.
func (s *Style) replaceLooser(h http.Header, d *requestlimit.Decision) (replaced Families) {
	for family, names := range s.families {
		switch earlier := h[names[0]]; {
		case len(earlier) == 0:
		case !hasLimit(&d.Result, d.Err) || d.Allowed && remaining(earlier) < uint64(d.Result.Remaining):
			continue
		default:
			for _, name := range names {
				delete(h, name)
			}
		}
		replaced |= family
	}
	return replaced
}

// ExtractLimits moves the limit headers out of h. It returns nil if there are none.
func ExtractLimits(h http.Header) (limits http.Header) {
	for _, names := range familyNames {
		for _, name := range names {
			if values, ok := h[name]; ok {
				if limits == nil {
					limits = http.Header{}
				}
				limits[name] = values
				delete(h, name)
			}
		}
	}
	return limits
}

// RestoreLimits puts each family of limits back in h, unless h has since come to
// tell of a stricter limit. A family is never mixed from the two.
func RestoreLimits(h, limits http.Header) {
	extracted := func(name string) bool { return limits[name] != nil }
	for _, names := range familyNames {
		if first := names[0]; !slices.ContainsFunc(names, extracted) || remaining(h[first]) < remaining(limits[first]) {
			continue
		}
		for _, name := range names {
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
