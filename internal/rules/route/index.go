package route

import (
	"path"
	"slices"
	"strings"

	"github.com/ratelimiter/ratelimiter/internal/web"
)

// An Index finds the patterns that a request matches, in a time that does not
// depend on how many others there are. Once filled, it is safe for concurrent use.
type Index struct {
	anyHost node
	byHost  map[string]*node
	hosted  node // all of byHost in one, for a request whose host is not known
}

// A node is the patterns that begin with the same segments.
type node struct {
	literal map[string]*node
	wild    *node
	exact   []entry // end here
	rest    []entry // end here with *
}

type entry struct {
	id   int
	port string
}

// Add files a pattern under an id of its own.
func (x *Index) Add(p Pattern, id int) {
	if p.host == "" {
		x.anyHost.add(p, id)
		return
	}
	x.hosted.add(p, id)
	child(&x.byHost, p.host).add(p, id)
}

func child(children *map[string]*node, name string) *node {
	if *children == nil {
		*children = map[string]*node{}
	}
	if (*children)[name] == nil {
		(*children)[name] = new(node)
	}
	return (*children)[name]
}

func (n *node) add(p Pattern, id int) {
	for _, segment := range p.segments {
		if segment != anySegment {
			n = child(&n.literal, segment)
			continue
		}
		if n.wild == nil {
			n.wild = new(node)
		}
		n = n.wild
	}
	if p.rest {
		n.rest = append(n.rest, entry{id, p.port})
	} else {
		n.exact = append(n.exact, entry{id, p.port})
	}
}

// Match returns the ids of the patterns that match, in order, using the room in
// buffer. The target is as it was sent. A host or port that is not given matches any.
func (x *Index) Match(buffer []int, host, target string) []int {
	hosted, port := &x.hosted, ""
	if host != "" && x.byHost != nil {
		host, port = splitHost(host)
		hosted = x.byHost[host]
	}
	ids := buffer[:0]
	read := func(path string) { ids = hosted.match(x.anyHost.match(ids, port, path), port, path) }

	// Routers differ, and a request must not escape by being read another way behind us.
	for target, _, _ = strings.Cut(target, "?"); ; target = strings.ReplaceAll(target, `\`, "/") {
		normal := web.TargetPath(target)
		if read(normal); normal != target && strings.ContainsAny(target, "%.") {
			raw := web.RawPath(target)
			read(unresolved(raw))
			read(unresolved(path.Clean("/" + raw)))
		}
		if !strings.Contains(target, `\`) {
			break
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// unresolved is the path as a router sees it that takes ".." and "a%2Fb" for
// ordinary segments, as many do. Each of those becomes one that only a wildcard
// matches. Were this reading ignored, /users/a%2Fb would escape /users/{id}.
func unresolved(raw string) string {
	var path strings.Builder
	for segment := range strings.FieldsFuncSeq(raw, func(r rune) bool { return r == '/' }) {
		if segment = web.TargetPath("/" + segment); segment == "/" || strings.Count(segment, "/") > 1 {
			segment = "/.."
		}
		path.WriteString(segment)
	}
	return path.String()
}

// match appends the matches for what is left of a normal path.
func (n *node) match(ids []int, port, path string) []int {
	if n == nil {
		return ids
	}
	ids = appendOnPort(ids, n.rest, port)
	if len(path) <= 1 {
		return appendOnPort(ids, n.exact, port)
	}
	segment, _, _ := strings.Cut(path[1:], "/")
	path = path[1+len(segment):]
	return n.wild.match(n.literal[segment].match(ids, port, path), port, path)
}

func appendOnPort(ids []int, entries []entry, port string) []int {
	for _, e := range entries {
		if e.port == "" || port == "" || e.port == port {
			ids = append(ids, e.id)
		}
	}
	return ids
}
