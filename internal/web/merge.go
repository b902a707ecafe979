package web

import (
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// The first name of a family is the one that tells what remains, if any does.
var families = [...]struct {
	style Style
	names []string
}{
	{Standard, names[standardRemaining:githubRemaining]},
	{GitHub, names[githubRemaining:ietfState]},
	{IETF, names[ietfState:tollboothLimit]},
	{Tollbooth, names[tollboothLimit:retryAfter]},
}

// KeepStrictest leaves one value in each limit header of h that has several, as
// after a reverse proxy has added its backend's to its own. In each family the
// limit with the least remaining wins, and of equals the first.
func (s Style) KeepStrictest(h http.Header) {
	for i := range families {
		family := &families[i]
		if s&family.style == 0 {
			continue
		}
		var strictest int
		for j, name := range family.names {
			values := h[name]
			if len(values) < 2 {
				continue
			}
			if j == 0 {
				strictest = leastRemaining(values)
			}
			h[name] = []string{values[min(strictest, len(values)-1)]}
		}
	}
}

// Merge adds the limit headers of from to h, and keeps the strictest.
func (s Style) Merge(h, from http.Header) {
	for _, family := range families {
		for _, name := range family.names {
			if s&family.style != 0 && len(from[name]) > 0 {
				h[name] = slices.Concat(from[name], h[name])
			}
		}
	}
	s.KeepStrictest(h)
}

func leastRemaining(values []string) (index int) {
	least := math.Inf(1)
	for i, value := range values {
		if at := strings.LastIndex(value, remainingParameter); at >= 0 {
			value, _, _ = strings.Cut(value[at+len(remainingParameter):], ";")
		}
		if n, err := strconv.ParseFloat(value, 64); err == nil && n < least {
			index, least = i, n
		}
	}
	return index
}
