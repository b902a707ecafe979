package web

import (
	"net/http"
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

// displace settles each family between a and an earlier limit that has set its
// headers in h. It deletes those that a wins, and returns them.
func (s Style) displace(h http.Header, a *Answer) Style {
	for _, family := range families {
		earlier := h[family.names[0]]
		switch {
		case s&family.style == 0 || len(earlier) == 0:
		case !a.hasLimit() || a.Allowed() && below(earlier[0], a.Result.Remaining):
			s &^= family.style
		default:
			for _, name := range family.names {
				delete(h, name)
			}
		}
	}
	return s
}

// below reports whether a header's value says that less than n remains.
func below(value string, n int) bool {
	if at := strings.LastIndex(value, remainingParameter); at >= 0 {
		value, _, _ = strings.Cut(value[at+len(remainingParameter):], ";")
	}
	remaining, err := strconv.Atoi(value)
	return err == nil && remaining < n
}
