package web

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/ratelimiter/ratelimiter/requestlimit"
)

// Origins are the web origins that may read a refusal, in the form that browsers send, or "*".
type Origins []string

// ParseOrigin reads one of [Origins].
func ParseOrigin(text string) (string, error) {
	if text == "*" {
		return text, nil
	}
	origin := strings.TrimSuffix(strings.ToLower(text), "/")
	u, err := url.Parse(origin)
	if err != nil || u.Hostname() == "" || origin != u.Scheme+"://"+u.Host || strings.ContainsFunc(origin, func(c rune) bool { return c == '*' || c > '~' }) {
		return "", fmt.Errorf(`%.80q is not an origin; write it like "https://app.example.com", in ASCII and with no path or wildcard, or "*" for all`, text)
	}
	return strings.TrimSuffix(origin, map[string]string{"http": ":80", "https": ":443"}[u.Scheme]), nil
}

// Allow reports whether a request with these lines of Origin may read a refusal.
func (o Origins) Allow(origin []string) bool {
	return len(origin) == 1 && (slices.Contains(o, origin[0]) || slices.Contains(o, "*"))
}

// eachCORSHeader calls add for each header that lets a page read the limit headers, and a
// refusal. Whether it may read anything else is for the backend to say.
func (rs *Responder) eachCORSHeader(origin []string, d *requestlimit.Decision, add func(name, value string)) {
	if !d.Allowed {
		add("Vary", "Origin")
	}
	if !rs.Origins.Allow(origin) || d.Allowed && d.Name == "" {
		return
	}
	add("Access-Control-Expose-Headers", strings.Join(rs.Style.Names(), ", "))
	switch {
	case d.Allowed:
	case slices.Contains(rs.Origins, origin[0]):
		add("Access-Control-Allow-Origin", origin[0])
		add("Access-Control-Allow-Credentials", "true")
	default:
		add("Access-Control-Allow-Origin", "*")
	}
}
