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
	host, port string   // empty for any
	segments   []string // in normal form, or anySegment
	rest       bool     // whether more segments may follow
}

const anySegment = ""

// Everything matches every request.
var Everything = Pattern{rest: true}

// Exact returns the pattern of one path, in all its spellings.
func Exact(path string) Pattern { return Pattern{segments: segments(path)} }

func segments(path string) []string {
	return strings.FieldsFunc(web.TargetPath(path), func(r rune) bool { return r == '/' })
}

var parameter = regexp.MustCompile(`^\{[\pL\d_-]*\}$`)

// Parse reads a path in which {name} stands for one segment, and a final * for any number.
func Parse(route string) (p Pattern, err error) {
	switch {
	case route != "*" && !strings.HasPrefix(route, "/"):
		return p, fmt.Errorf(`%.80q must begin with "/"; a host and methods have fields of their own`, route)
	case strings.ContainsAny(route, "?#"):
		return p, errors.New(`only the path is matched; remove everything from the "?" or "#" on`)
	}
	for segment := range strings.FieldsFuncSeq(route, func(r rune) bool { return r == '/' }) {
		switch literal := segments("/" + segment); {
		case p.rest:
			return p, errors.New("* may only be the last segment; write {name} for one segment in the middle")
		case segment == "*":
			p.rest = true
		case parameter.MatchString(segment):
			p.segments = append(p.segments, anySegment)
		case strings.ContainsAny(segment, "*{}<>") || segment[0] == ':':
			return p, fmt.Errorf("the segment %.40q is neither plain text nor a wildcard; write {name} for one whole segment, or end with /* for the rest", segment)
		case len(literal) == 0:
			return p, fmt.Errorf("the segment %.40q names nothing; write the path without it", segment)
		default:
			p.segments = append(p.segments, literal...)
		}
	}
	return p, nil
}

var hostName = regexp.MustCompile(`^[a-z\d_-]+(\.[a-z\d_-]+)*$`)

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
	for _, segment := range p.segments {
		parts = append(parts, cmp.Or(strings.ReplaceAll(url.PathEscape(segment), ":", "%3A"), "{}"))
	}
	return strings.Join(parts, "/")
}
