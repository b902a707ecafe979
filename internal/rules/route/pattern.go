// Package route matches the hosts and paths of requests against many patterns at once.
package route

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"path"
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

	// ending, such as ".css", is how the last of the further segments must end. Only an exception has one.
	ending string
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

var (
	parameter = regexp.MustCompile(`^\{[\pL\d_-]*\}$`)
	anyName   = regexp.MustCompile(`^\*(\.[\w-]+)+$`) // as in *.css
)

// expression finds what is plainly a regular expression. Each of its characters also occurs
// in real paths, such as /c++, /$metadata, /Items(1) and /rows[0], so none is enough by itself.
var expression = regexp.MustCompile(strings.Join([]string{
	`^/?\^|\$$`, // an anchor
	`\[(\^|[^\]]*(\d-\d|[a-z]-[a-z]|[A-Z]-[A-Z]))[^\]]*\]`, // a class with a negation or a range
	`/(\[\pL+\]|v\[\d+\])(/|$)`,                            // a class that is a whole segment, or a version
	`\\([dDwWsS](\PL|$)|[./])`,                             // an escape
	`[.\])]\+`,                                             // a repetition
	`\([^()]*\|[^()]*\)`,                                   // alternatives
}, "|"))

// RefuseExpression returns an error for a path that was meant as a regular expression, and so would match nothing.
func RefuseExpression(route string) error {
	if !strings.ContainsAny(route, `^$[\+|`) || !expression.MatchString(route) {
		return nil
	}
	return fmt.Errorf("%.80q looks like a regular expression, which a path cannot be; write {name} for any one segment, or list several paths. "+
		"To mean such a character itself, percent-encode it, as in %%5B for [, %%2B for + or %%24 for $", route)
}

// ParseException is [Parse] for the patterns of [AlwaysMatches]. They may also end as in
// /assets/*.css, for the paths at any depth that have that ending.
func ParseException(route string) (Pattern, error) {
	directory, last := path.Split(route)
	if !anyName.MatchString(last) {
		return Parse(route)
	}
	p, err := Parse(directory + "*")
	p.ending = last[1:]
	return p, err
}

// Parse reads a path in which {name} stands for one segment, a final * for any number,
// and a final .* for any extension.
func Parse(route string) (p Pattern, err error) {
	if err := RefuseExpression(route); err != nil {
		return p, err
	}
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
		case typed[0] == '*' && anyName.MatchString(typed):
			return p, fmt.Errorf(`%.40q may only end a path in "except"; here, write {name} for one segment, or end with /* for the rest`, typed)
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
		return p.prefix() + "/*" + p.ending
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
	case p.ending != "" && len(p.segments) > 0:
		return "any path under " + p.prefix() + " that ends in " + p.ending
	case p.ending != "":
		return "any path that ends in " + p.ending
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
