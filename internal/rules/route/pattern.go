// Package route matches the hosts and paths of requests against many patterns at once.
package route

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/ratelimiter/ratelimiter/internal/web"
)

// A Pattern is a set of URLs. The zero Pattern is the root of any host.
type Pattern struct {
	host, port    string // empty for any
	segments      []segment
	rest          bool // more segments may follow
	extension     bool // the last segment is followed by a dot and any text
	trailingSlash bool // as it was typed, which counts only in an exception
}

type segment struct {
	wildcard bool
	text     string // decoded and in lower case; a parameter's name
	typed    string
}

// Everything matches every request.
var Everything = Pattern{rest: true}

// Exact returns the pattern of one path, in all its spellings.
func Exact(path string) Pattern { return Pattern{segments: literals(path)} }

func literals(path string) (segments []segment) {
	for text := range strings.FieldsFuncSeq(web.Path(web.Unescape(path)), func(r rune) bool { return r == '/' }) {
		segments = append(segments, segment{text: text, typed: path})
	}
	return segments
}

var parameter = regexp.MustCompile(`^\{[\pL\d_-]*\}$`)

// Parse reads a path in which {name} stands for one segment, a final * for any number,
// and a final .* for any extension.
func Parse(route string) (p Pattern, err error) {
	switch {
	case route != "*" && !strings.HasPrefix(route, "/"):
		return p, fmt.Errorf(`%.80q must begin with "/"; a host and methods have fields of their own`, route)
	case strings.ContainsAny(route, "?#"):
		return p, errors.New(`only the path is matched; remove everything from the "?" or "#" on`)
	}
	p.trailingSlash = strings.HasSuffix(route, "/")
	for typed := range strings.FieldsFuncSeq(route, func(r rune) bool { return r == '/' }) {
		switch {
		case p.rest:
			return p, errors.New("* may only be the last segment; write {name} for one segment in the middle")
		case p.extension:
			return p, errors.New(".* may only end the last segment; write {name} for one segment in the middle")
		case typed == "*":
			p.rest = true
			continue
		case len(typed) > len(".*"):
			typed, p.extension = strings.CutSuffix(typed, ".*")
		}
		if typed[0] == '{' && parameter.MatchString(typed) {
			p.segments = append(p.segments, segment{wildcard: true, text: strings.Trim(typed, "{}")})
			continue
		}
		switch literal := literals(typed); {
		case strings.ContainsAny(typed, "*{}<>") || typed[0] == ':':
			return p, fmt.Errorf("the segment %.40q is neither plain text nor a wildcard; write {name} for one whole segment, "+
				"end with /* for the rest, or as in /login.* for any extension", typed)
		case len(literal) == 0:
			return p, fmt.Errorf("the segment %.40q names nothing; write the path without it", typed)
		default:
			p.segments = append(p.segments, literal...)
		}
	}
	return p, nil
}

var hostName = regexp.MustCompile(`^[a-z\d_-]+(\.[a-z\d_-]+)*$`)

// HasHost reports whether p is confined to one host.
func (p Pattern) HasHost() bool { return p.host != "" }

// SetHost confines p to one host, and to one port if that is given.
func (p *Pattern) SetHost(hostport string) error {
	p.host, p.port = splitHost(hostport)
	_, notAddress := netip.ParseAddr(p.host)
	if _, err := strconv.ParseUint(cmp.Or(p.port, "0"), 10, 16); err != nil || notAddress != nil && !hostName.MatchString(p.host) {
		return fmt.Errorf(`%.80q is not a host; write it like "example.com" or "localhost:8000", in ASCII and with no scheme or wildcard`, hostport)
	}
	return nil
}

// splitHost returns the normal forms of a host and its port.
func splitHost(hostport string) (host, port string) {
	return web.Host(hostport), strings.TrimLeft((&url.URL{Host: hostport}).Port(), "0")
}

// String returns the same text for patterns that match the same URLs, and only for those.
func (p Pattern) String() string {
	if p.rest {
		return p.prefix() + "/*"
	}
	if len(p.segments) == 0 {
		return p.prefix() + "/"
	}
	return p.prefix()
}

// Describe puts p in plain words.
func (p Pattern) Describe() string {
	switch {
	case !p.rest:
		return p.String()
	case len(p.segments) > 0:
		return p.prefix() + " and every path under it"
	case p.host != "":
		return "any path on " + p.prefix()
	}
	return "any path"
}

func (p Pattern) prefix() string {
	text := p.host
	if strings.Contains(text, ":") {
		text = "[" + text + "]"
	}
	if p.port != "" {
		text += ":" + p.port
	}
	parts := []string{text}
	for _, s := range p.segments {
		if s.wildcard {
			parts = append(parts, "{}")
		} else {
			parts = append(parts, strings.ReplaceAll(url.PathEscape(s.text), ":", "%3A"))
		}
	}
	if p.extension {
		parts[len(parts)-1] += ".*"
	}
	return strings.Join(parts, "/")
}
