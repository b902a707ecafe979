package route

import (
	"slices"
	"strings"
)

// An Index finds the patterns that a request matches, in a time that does not
// depend on how many others there are. Once filled, it is safe for concurrent use.
type Index struct {
	anyHost node
	byHost  map[string]*node
	hosted  node // all of byHost in one, for a request whose host is not known
	ports   map[string][]string
}

// A node is the patterns that begin with the same segments.
type node struct {
	literal  map[string]*node
	wildcard *node
	exact    []entry // end here
	rest     []entry // end here with *

	// dotted have one more segment, which ends in ".*". They are filed under its stem,
	// or under "" if that is a parameter.
	dotted map[string][]entry
}

type entry struct {
	id int
	*Pattern
}

// Add files a pattern, which must not change afterwards. Several may have one id.
func (x *Index) Add(p *Pattern, id int) {
	if p.host == "" {
		x.anyHost.add(entry{id, p})
		return
	}
	x.hosted.add(entry{id, p})
	child(&x.byHost, p.host).add(entry{id, p})
	if !slices.Contains(x.ports[p.host], p.port) {
		appendAt(&x.ports, p.host, p.port)
	}
}

func appendAt[T string | entry](lists *map[string][]T, name string, element T) {
	if *lists == nil {
		*lists = map[string][]T{}
	}
	(*lists)[name] = append((*lists)[name], element)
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

func (n *node) add(e entry) {
	for i, s := range e.segments {
		switch dotted := e.extension && i == len(e.segments)-1; {
		case dotted && s.wildcard:
			appendAt(&n.dotted, "", e)
			return
		case dotted:
			appendAt(&n.dotted, stem(s.text), e)
			return
		case !s.wildcard:
			n = child(&n.literal, s.text)
		case n.wildcard == nil:
			n.wildcard = new(node)
			fallthrough
		default:
			n = n.wildcard
		}
	}
	if e.rest {
		n.rest = append(n.rest, e)
	} else {
		n.exact = append(n.exact, e)
	}
}

// HasHost reports whether some pattern is confined to this host, and not to another port.
func (x *Index) HasHost(hostport string) bool {
	if x.ports == nil {
		return false
	}
	host, port := splitHost(hostport)
	return slices.ContainsFunc(x.ports[host], func(named string) bool { return onPort(named, port) })
}

func onPort(named, port string) bool { return named == "" || port == "" || named == port }

// Match returns, in order, the ids of the patterns that match under any reading, using
// the room in buffer. A host or port that is not given matches any.
func (x *Index) Match(buffer []int, host string, path *Path) []int {
	hosted, s := &x.hosted, search{}
	if host != "" && x.byHost != nil {
		host, s.port = splitHost(host)
		hosted = x.byHost[host]
	}
	ids := buffer[:0]
	for reading := range path.readings {
		lower := strings.ToLower(reading.decoded)
		s.reading = reading
		ids = x.anyHost.match(ids, &s, lower)
		if x.byHost != nil {
			ids = hosted.match(ids, &s, lower)
		}
	}
	if len(ids) > 1 {
		slices.Sort(ids)
		ids = slices.Compact(ids)
	}
	return ids
}

// HighestCost returns the highest cost of path under any reading, the strictest router's
// included. Under each, the cost is that of the lowest id that matches, or fallback if
// none does. cost reports false for an id that does not apply. It is for patterns without hosts.
func (x *Index) HighestCost(path *Path, fallback int, cost func(id int) (int, bool)) int {
	costUnder := func(s search) int {
		ids := x.anyHost.match(make([]int, 0, 8), &s, strings.ToLower(s.decoded))
		slices.Sort(ids)
		for _, id := range ids {
			if n, applies := cost(id); applies {
				return n
			}
		}
		return fallback
	}
	highest := 0
	for reading := range path.readings {
		highest = max(highest, costUnder(search{reading: reading}), costUnder(search{reading: reading, strict: true}))
	}
	return highest
}

// A search is for the patterns that match one reading.
type search struct {
	reading
	port   string
	strict bool // as the strictest of routers would
}

// match appends the matches for what is left of the reading, in lower case.
func (n *node) match(ids []int, s *search, left string) []int {
	if n == nil {
		return ids
	}
	ids = s.appendIDs(ids, n.rest)
	if left == "" {
		return s.appendIDs(ids, n.exact)
	}
	segment, left := nextSegment(left)
	if left == "" && n.dotted != nil {
		ids = s.appendIDs(s.appendIDs(ids, n.dotted[""]), n.dotted[stem(segment)])
	}
	return n.wildcard.match(n.literal[segment].match(ids, s, left), s, left)
}

func (s *search) appendIDs(ids []int, entries []entry) []int {
	for _, e := range entries {
		ok := onPort(e.port, s.port)
		if ok && e.extension {
			_, ok = e.match(s.decoded, "")
		}
		if ok && (!s.strict || e.matchesStrictly(s.reading)) {
			ids = append(ids, e.id)
		}
	}
	return ids
}
