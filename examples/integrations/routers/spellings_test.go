package routers

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
)

var (
	seed  = flag.Uint64("seed", 1, "the seed of the spellings")
	count = flag.Int("spellings", defaultCount, "how many spellings each test sends to each router")
)

const (
	defaultCount = 2000
	host         = "site.example"
)

// spellings returns distinct request targets made from paths, the shortest first.
func spellings(paths ...string) []string {
	s := speller{rand.New(rand.NewPCG(*seed, 0)), paths}
	found := simplest(paths)
	for len(found) < *count {
		target := s.pick(paths...)
		for range 1 + s.IntN(4) {
			target = s.mutate(target)
		}
		if s.IntN(10) == 0 {
			target = s.pick("http://", "https://", "HTTP://") + host + s.pick("", ":80") + target
		}
		found[target] = true
	}
	return slices.SortedFunc(maps.Keys(found), func(a, b string) int {
		return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
	})
}

var pieces = []string{"x", ".", "..", "#", "?", ";", `\`, "%2F", "%2e", "%23", "%3F", "%3B", "%5C", "%25"}

// simplest tries each piece at each segment, and encodes each run of a segment's
// characters, so that the short spellings are not left to chance.
func simplest(paths []string) map[string]bool {
	found := map[string]bool{}
	for _, path := range paths {
		for _, at := range segment.FindAllStringIndex(path, -1) {
			before, old, after := path[:at[0]], path[at[0]:at[1]], path[at[1]:]
			for _, piece := range append([]string{""}, pieces...) {
				for _, text := range []string{piece, old + piece, piece + "/../" + old} {
					found[before+text+after] = true
					if before != "/" {
						found[strings.TrimSuffix(before, "/")+"%2F"+text+after] = true
					}
				}
			}
			for start := range old {
				encoded := old[:start]
				for i := start; i < len(old); i++ {
					encoded += fmt.Sprintf("%%%02x", old[i])
					found[before+encoded+old[i+1:]+after] = true
				}
			}
		}
	}
	return found
}

var originOrQuery = regexp.MustCompile(`^\w+://[^/]*|\?.*`)

// odd reports whether the path itself is respelled. Any router copes with the rest.
func odd(target string) bool {
	_, isPlain := plain[originOrQuery.ReplaceAllString(target, "")]
	return !isPlain
}

type speller struct {
	*rand.Rand
	paths []string
}

func (s speller) pick(from ...string) string { return from[s.IntN(len(from))] }

// An escape is kept whole, since net/http answers a broken one with 400.
var (
	character = regexp.MustCompile(`%[[:xdigit:]]{2}|.`)
	letter    = regexp.MustCompile(`[a-z]`)
	mark      = regexp.MustCompile(`%[[:xdigit:]]{2}|[/.;#?\\]`)
	slash     = regexp.MustCompile(`/`)
	segment   = regexp.MustCompile(`[^/]+`)
	boundary  = regexp.MustCompile(`/|$`)
)

func (s speller) mutate(path string) string {
	insert := func(text string) string {
		return s.change(path, boundary, func(old string) string { return text + old })
	}
	switch s.IntN(13) {
	case 0:
		return s.change(path, letter, strings.ToUpper)
	case 1:
		return s.change(path, character, s.escape)
	case 2:
		return s.change(path, segment, s.escapeSome)
	case 3:
		return s.change(path, mark, s.escape)
	case 4:
		return s.change(path, slash, func(string) string { return s.pick("//", `\`, `\/`, `/\`, "%2F", "%5C") })
	case 5:
		return s.change(path, segment, func(string) string { return s.segment() })
	case 6:
		return insert(s.pick("/", "/.", "/%2e", s.up()))
	case 7:
		return insert(s.pick(";", ";p=1", s.segment()))
	case 8:
		return insert("/" + s.segment() + s.up())
	case 9:
		return "/" + s.segment() + s.up() + path
	case 10:
		return path + s.pick("/", "/", "#", "#x", "?", "?q=1", "?q=100%")
	case 11:
		return s.join(path, s.pick(s.paths...))
	default:
		return s.join(s.pick(s.paths...), path)
	}
}

// change edits one match, chosen at random, and keeps a slash at the start.
func (s speller) change(path string, what *regexp.Regexp, edit func(string) string) string {
	matches := what.FindAllStringIndex(path, -1)
	if matches == nil {
		return path
	}
	at := matches[s.IntN(len(matches))]
	return "/" + strings.TrimPrefix(path[:at[0]]+edit(path[at[0]:at[1]])+path[at[1]:], "/")
}

// escape encodes a character, or encodes an escape a second time.
func (s speller) escape(c string) string {
	return fmt.Sprintf(s.pick("%%%02x", "%%%02X"), c[0]) + c[1:]
}

func (s speller) escapeSome(text string) string {
	return character.ReplaceAllStringFunc(text, func(c string) string { return s.pick(c, s.escape(c)) })
}

// segment returns text that some routers take for one segment, and others for none or several.
func (s speller) segment() (text string) {
	for range s.IntN(4) {
		text += s.pick(pieces...)
	}
	if s.IntN(100) == 0 {
		text += "%"
	}
	return text
}

// up returns a step that only some routers take for "/..".
func (s speller) up() string {
	if s.IntN(2) == 0 {
		return "/.."
	}
	return s.pick("/", "/", "//", "%2F", `\`, "%5C") + s.pick("..", "..", "%2e%2e", ".%2E", "..;")
}

// join returns a path that is first to a router that stops early, and second to one that climbs back.
func (s speller) join(first, second string) string {
	return first + s.pick("", "", "#", "?", ";", "%23", "%3F") + strings.Repeat(s.up(), strings.Count(first, "/")) + second
}
