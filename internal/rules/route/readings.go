package route

import (
	"slices"
	"strings"

	"github.com/ratelimiter/ratelimiter/internal/web"
)

// Routers, and the proxies before them, differ on what a path means. A request must not
// escape its rule by being read another way behind us, so it is matched under each reading.

// A Path is every way in which a request's path may be read.
type Path struct {
	sent   reading
	others []reading
}

// A reading is one spelling of a path, and what a router sees that splits it into segments
// and decodes each.
type reading struct {
	spelling string

	// decoded has each segment behind a slash; the root has none. A slash within a segment is an innerSlash.
	decoded string
}

const innerSlash = "\x00"

// Past these bounds a path is too ambiguous to match. No path in honest use comes near them.
const (
	maxSpellings  = 200
	maxExtraBytes = 64 << 10 // in all its spellings, beyond four times its own
)

// Read takes a request target without its query. It reports false if there are too many readings.
func Read(target string) (p Path, ok bool) {
	sent := rooted(target)
	p.sent = readingOf(sent)
	if isPlain(sent) {
		return p, true
	}
	spellings, room := firstSpellings(sent), 4*len(sent)+maxExtraBytes
	for i := 0; i < len(spellings); i++ {
		for _, rewrite := range rewrites {
			if s := rewrite(spellings[i]); !slices.Contains(spellings, s) {
				spellings, room = append(spellings, s), room-len(s)
				if len(spellings) > maxSpellings || room < 0 {
					return p, false
				}
			}
		}
	}
	for _, s := range spellings[1:] {
		p.others = append(p.others, readingOf(s))
	}
	return p, true
}

func (p *Path) readings(yield func(reading) bool) {
	if !yield(p.sent) {
		return
	}
	for _, r := range p.others {
		if !yield(r) {
			return
		}
	}
}

// rooted drops the scheme and host of a whole URL.
func rooted(target string) string {
	if strings.HasPrefix(target, "/") {
		return target
	}
	if scheme, rest, ok := strings.Cut(target, "://"); ok && !strings.ContainsAny(scheme, `/\#`) {
		return withoutHost(rest)
	}
	return "/" + target
}

func withoutHost(hostAndPath string) string {
	if i := strings.IndexAny(hostAndPath, `/\#`); i >= 0 {
		return "/" + strings.TrimPrefix(hostAndPath[i:], "/")
	}
	return "/"
}

// isPlain reports whether no rewrite would change path.
func isPlain(path string) bool {
	for i := 1; i < len(path); i++ {
		switch path[i] {
		case '%', ';', '#', '\\':
			return false
		case '/', '.':
			if path[i-1] == '/' {
				return false
			}
		}
	}
	return true
}

// firstSpellings are those that only the first parser of a request can arrive at. Some take
// "#" for the start of a fragment, and some take "//a/b" for the path /b on the host a.
func firstSpellings(sent string) []string {
	spellings := []string{sent}
	if before, _, found := strings.Cut(sent, "#"); found {
		spellings = append(spellings, before)
	}
	for _, s := range spellings {
		if rest := strings.TrimLeft(s, `/\`); len(s)-len(rest) > 1 {
			spellings = append(spellings, withoutHost(rest))
		}
	}
	return spellings
}

// rewrites are what a server may do to a path before it routes, or passes it on to another
// that does more. So any of them may follow any other.
var rewrites = [...]func(path string) string{
	web.Unescape,
	strings.NewReplacer("%2e", ".", "%2E", ".").Replace, // a browser's URL parser, which decodes nothing else
	func(path string) string { return strings.ReplaceAll(path, `\`, "/") },
	mergeSlashes,
	resolveDots,
	dropParameters,
	func(path string) string { // a router that takes ";" for the start of the query
		path, _, _ = strings.Cut(path, ";")
		return path
	},
}

func mergeSlashes(path string) string {
	for strings.Contains(path, "//") {
		path = strings.ReplaceAll(path, "//", "/")
	}
	return path
}

// resolveDots differs from path.Clean in that ".." can undo an empty segment, and a trailing slash stays.
func resolveDots(path string) string {
	if !strings.Contains(path, "/.") {
		return path
	}
	var kept []string
	for segment := range strings.SplitSeq(path[1:], "/") {
		switch segment {
		case ".":
		case "..":
			kept = kept[:max(len(kept)-1, 0)]
		default:
			kept = append(kept, segment)
		}
	}
	if strings.HasSuffix(path, "/.") || strings.HasSuffix(path, "/..") {
		kept = append(kept, "")
	}
	return "/" + strings.Join(kept, "/")
}

// dropParameters does as a servlet container, for which "/a;b=c/d" is "/a/d".
func dropParameters(path string) string {
	if !strings.Contains(path, ";") {
		return path
	}
	segments := strings.Split(path, "/")
	for i := range segments {
		segments[i], _, _ = strings.Cut(segments[i], ";")
	}
	return strings.Join(segments, "/")
}

var hideSlashes = strings.NewReplacer("%2f", innerSlash, "%2F", innerSlash)

func readingOf(spelling string) reading {
	decoded := strings.TrimSuffix(spelling, "/")
	if strings.Contains(decoded, "%") {
		decoded = web.Unescape(hideSlashes.Replace(decoded))
	}
	return reading{spelling, decoded}
}

// nextSegment splits what is left of a path, which must not be empty.
func nextSegment(path string) (segment, rest string) {
	segment, _, _ = strings.Cut(path[1:], "/")
	return segment, path[1+len(segment):]
}
