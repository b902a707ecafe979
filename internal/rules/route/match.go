package route

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/ratelimiter/ratelimiter/internal/web"
)

// match reports whether a decoded reading matches, in any letter case, and what it has for a parameter.
func (p *Pattern) match(left, parameter string) (value string, ok bool) {
	for i := range p.segments {
		if left == "" {
			return "", false
		}
		var text string
		s := &p.segments[i]
		text, left = nextSegment(left)
		switch dotted := p.extension && i == len(p.segments)-1; {
		case s.wildcard && dotted:
			text, _, ok = strings.Cut(text, ".")
		case s.wildcard:
			ok = true
		case dotted:
			ok = strings.HasPrefix(strings.ToLower(text), s.text+".")
		default:
			ok = strings.ToLower(text) == s.text
		}
		if !ok {
			return "", false
		}
		if s.wildcard && s.text == parameter {
			value = text
		}
	}
	return value, p.rest || left == ""
}

// AppendValues appends what a parameter is under each reading of path that matches.
func (p *Pattern) AppendValues(values []string, path *Path, parameter string) []string {
	for reading := range path.readings {
		if value, ok := p.match(reading.decoded, parameter); ok {
			values = web.AppendNew(values, strings.ReplaceAll(value, innerSlash, "/"))
		}
	}
	return values
}

// matchesStrictly reports whether the strictest of routers would match a reading: one
// that heeds letter case, escapes and a trailing slash.
func (p *Pattern) matchesStrictly(r reading) bool {
	if _, ok := p.match(r.decoded, ""); !ok {
		return false
	}
	if !p.rest && len(p.segments) > 0 && strings.HasSuffix(r.spelling, "/") != p.trailingSlash {
		return false
	}
	left := r.spelling
	for i := range p.segments {
		var text string
		s := &p.segments[i]
		text, left = nextSegment(left)
		is := func(spelling string) bool {
			return text == spelling || p.extension && i == len(p.segments)-1 && strings.HasPrefix(text, spelling+".")
		}
		// What must be escaped to be sent can be either way.
		if plain := web.Unescape(s.typed); !s.wildcard && !is(s.typed) && !is(plain) && !is((&url.URL{Path: plain}).EscapedPath()) {
			return false
		}
	}
	return p.ending == "" || hasEnding(left, p.ending) && !strings.ContainsFunc(r.spelling, mayEndPath)
}

// hasEnding reports whether the last segment of path is a name followed by ending.
func hasEnding(path, ending string) bool {
	name, ok := strings.CutSuffix(path, ending)
	return ok && !strings.HasSuffix(name, "/")
}

// mayEndPath reports whether a server that is passed a decoded path may drop c and all that
// follows. No reading does so, since only an ending depends on what was dropped.
func mayEndPath(c rune) bool { return c == '?' || c == '#' || c < ' ' }

// AlwaysMatches reports whether path is within patterns however it is read.
func AlwaysMatches(patterns []Pattern, path *Path) bool {
	for reading := range path.readings {
		if !slices.ContainsFunc(patterns, func(p Pattern) bool { return p.matchesStrictly(reading) }) {
			return false
		}
	}
	return true
}

// HasParameter reports whether p has a segment {name}.
func (p *Pattern) HasParameter(name string) bool {
	return slices.ContainsFunc(p.segments, func(s segment) bool { return s.wildcard && s.text == name })
}

// Overlaps reports whether some path may match both p and q.
func (p *Pattern) Overlaps(q *Pattern) bool {
	if !p.allowsEndingOf(q) || !q.allowsEndingOf(p) {
		return false
	}
	if len(p.segments) > len(q.segments) {
		p, q = q, p
	}
	for i, a := range p.segments {
		b := q.segments[i]
		dotted := p.extension && i == len(p.segments)-1 || q.extension && i == len(q.segments)-1
		if !a.wildcard && !b.wildcard && a.text != b.text && (!dotted || stem(a.text) != stem(b.text)) {
			return false
		}
	}
	return p.rest || len(p.segments) == len(q.segments)
}

// allowsEndingOf reports whether a path that p matches may end as q requires.
func (p *Pattern) allowsEndingOf(q *Pattern) bool {
	if q.ending == "" || p.rest {
		return true
	}
	if len(p.segments) <= len(q.segments) {
		return false
	}
	last := p.segments[len(p.segments)-1]
	return p.extension || last.wildcard || strings.HasSuffix(last.text, strings.ToLower(q.ending))
}

// stem is a segment up to its first dot.
func stem(segment string) string {
	before, _, _ := strings.Cut(segment, ".")
	return before
}

// Compare puts the more specific pattern first: at the first segment in which they
// differ, plain text comes before {name}, and that before *.
func Compare(p, q *Pattern) int {
	for i := 0; ; i++ {
		if order := cmp.Compare(p.generality(i), q.generality(i)); order != 0 || i >= len(p.segments) {
			return order
		}
	}
}

// generality ranks how much p accepts as its segment i.
func (p *Pattern) generality(i int) int {
	const text, textWithExtension, wildcardWithExtension, wildcard, end, rest = 0, 1, 2, 3, 4, 5
	switch dotted := p.extension && i == len(p.segments)-1; {
	case i >= len(p.segments) && p.rest:
		return rest
	case i >= len(p.segments):
		return end
	case p.segments[i].wildcard && dotted:
		return wildcardWithExtension
	case p.segments[i].wildcard:
		return wildcard
	case dotted:
		return textWithExtension
	}
	return text
}
