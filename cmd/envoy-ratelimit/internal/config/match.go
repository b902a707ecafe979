package config

import (
	"slices"
	"strings"

	ratelimit "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"github.com/ratelimiter/ratelimiter/internal/web"
)

// A node is one descriptor of a file. As in the original it goes by the text key_value,
// or by its key if it has no value.
type node struct {
	text  string
	limit *Limit
	line  line

	shared, valueToMetric bool

	children map[string]*node

	// wildcards are the children with a *, by the text before the first. So a lookup takes
	// a step for each length that such a text has, and not for each child.
	wildcards     map[string][]wildcard
	prefixLengths []int // sorted
}

type wildcard struct {
	*node
	order int // in the file; the first that matches is taken
}

func (n *node) add(child *node) {
	if n.children == nil {
		n.children = map[string]*node{}
	}
	n.children[child.text] = child
	prefix, _, isWildcard := strings.Cut(child.text, "*")
	if !isWildcard {
		return
	}
	if n.wildcards == nil {
		n.wildcards = map[string][]wildcard{}
	}
	n.wildcards[prefix] = append(n.wildcards[prefix], wildcard{child, len(n.children)})
	if i, found := slices.BinarySearch(n.prefixLengths, len(prefix)); !found {
		n.prefixLengths = slices.Insert(n.prefixLengths, i, len(prefix))
	}
}

// child takes the exact value, or else a wildcard, or else the key alone.
func (n *node) child(e *ratelimit.RateLimitDescriptor_Entry) *node {
	text := append(append(append(make([]byte, 0, 128), e.GetKey()...), '_'), e.GetValue()...)
	if exact := n.children[string(text)]; exact != nil {
		return exact
	}
	var first wildcard
	for _, length := range n.prefixLengths {
		if length > len(text) {
			break
		}
		for _, w := range n.wildcards[string(text[:length])] {
			if first.node != nil && w.order > first.order {
				break
			}
			if matchesWildcard(w.text[length+1:], string(text[length:])) {
				first = w
			}
		}
	}
	if first.node != nil {
		return first.node
	}
	return n.children[e.GetKey()]
}

// matchesWildcard reports whether text matches the pattern "*"+afterStar. A * is any run of characters.
func matchesWildcard(afterStar, text string) bool {
	for {
		piece, rest, more := strings.Cut(afterStar, "*")
		if !more {
			return strings.HasSuffix(text, piece)
		}
		var found bool
		if _, text, found = strings.Cut(text, piece); !found {
			return false
		}
		afterStar = rest
	}
}

// A Match is the limit of one descriptor of a request.
type Match struct {
	*Limit // nil if there is none

	Reports *PendingReports

	// Counter identifies the count to charge, among those of the domain.
	Counter []byte

	// Path names the limit in the metrics. If it holds text from the request, FallbackPath
	// is the name without that text, for when there are too many series.
	Path, FallbackPath []string
}

// Match walks one level of the tree for each entry, and never goes back. The limit is that
// of the last node alone. The counter is appended to buffer.
func (d *Domain) Match(buffer []byte, descriptor *ratelimit.RateLimitDescriptor, opts Options) (m Match, err error) {
	entries := descriptor.GetEntries()
	if descriptor.GetLimit() != nil {
		return d.override(buffer, descriptor, opts)
	}
	n, nodes, namedByRequest := &d.root, make([]*node, 0, 4), false
	for _, e := range entries {
		n = n.child(e)
		if n == nil {
			return m, nil
		}
		nodes = append(nodes, n)
		namedByRequest = namedByRequest || n.valueToMetric
		buffer = web.AppendPart(web.AppendPart(buffer, e.GetKey()), n.counterValue(e))
	}
	if n.limit == nil {
		return m, nil
	}
	m = Match{Limit: n.limit, Reports: &n.limit.reports, Counter: buffer, Path: n.limit.path}
	if namedByRequest || m.detailed {
		m.FallbackPath, m.Path = m.Path, slices.Clone(m.Path)
		for i, e := range entries {
			if (m.detailed || nodes[i].valueToMetric) && e.GetValue() != "" {
				m.Path[i] = e.GetKey() + "_" + nodes[i].counterValue(e)
			}
		}
	}
	return m, nil
}

// counterValue is the entry's value, or the wildcard if all the values that match it share a counter.
func (n *node) counterValue(e *ratelimit.RateLimitDescriptor_Entry) string {
	if n.shared {
		return strings.TrimPrefix(n.text, e.GetKey()+"_")
	}
	return e.GetValue()
}

var overridePath = []string{"override"}

// override takes the request's own limit. Its values may be secrets, so metrics get only its keys.
func (d *Domain) override(buffer []byte, descriptor *ratelimit.RateLimitDescriptor, opts Options) (m Match, err error) {
	own := descriptor.GetLimit()
	m.Limit = &Limit{CurrentLimit: &rls.RateLimitResponse_RateLimit{
		RequestsPerUnit: own.GetRequestsPerUnit(), Unit: Unit(own.GetUnit()), UnitMultiplier: own.GetUnitMultiplier(),
	}}
	for _, e := range descriptor.GetEntries() {
		buffer = web.AppendPart(web.AppendPart(buffer, e.GetKey()), e.GetValue())
		m.Path = append(m.Path, e.GetKey())
	}
	m.Counter, m.FallbackPath, m.Reports = buffer, overridePath, &d.overrideReports
	m.Quota, err = opts.quotaOf(m.CurrentLimit)
	return m, err
}
