package rulefile

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/rules/route"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// A Cost is what some of a rule's requests spend.
type Cost struct {
	Method string // "" for any
	Route  route.Pattern
	Cost   int
}

func (c Cost) requests() string { return strings.TrimSpace(c.Method + " " + c.Route.String()) }

// readCosts refuses a cost over capacity, unless that is 0.
func (r *Rule) readCosts(f *ruleFields, capacity int) {
	cost := func(v scalar) int {
		n := v.count()
		if n > capacity && capacity > 0 {
			v.fail("a cost of %d could never pass, since at most %d can be spent at once; lower it, or raise the limit or burst", n, capacity)
		}
		return n
	}
	if f.Cost.present() {
		r.Cost = cost(f.Cost)
	}
	seen := map[string]bool{}
	for requests, entry := range f.Costs.entries("a cost") {
		c := r.readRequests(requests, entry.span)
		if entry.sound() && seen[c.requests()] {
			entry.fail("costs has %.80q twice; remove one", requests)
		} else if entry.sound() {
			seen[c.requests()] = true
		}
		entry.require("5")
		c.Cost = cost(entry)
		r.Costs = append(r.Costs, c)
	}
	slices.SortStableFunc(r.Costs, func(a, b Cost) int {
		return cmp.Or(route.Compare(&a.Route, &b.Route), cmp.Compare(b.Method, a.Method), cmp.Compare(b.Cost, a.Cost))
	})
}

// readRequests reads "POST /export", "/export" or "POST".
func (r *Rule) readRequests(text string, at span) Cost {
	c, path := Cost{Route: route.Everything}, text
	if !strings.HasPrefix(text, "/") && text != "*" {
		var method string
		method, path, _ = strings.Cut(text, " ")
		i := lookUp(method, knownMethods)
		if i < 0 {
			at.fail(`costs: %.80q is not a method, a route or both; write it like "POST /export", "/export" or "POST"`, text)
			return c
		}
		c.Method = web.Method(knownMethods[i])
	}
	path = strings.TrimSpace(path)
	if path != "" {
		var err error
		if c.Route, err = route.Parse(path); err != nil {
			at.fail("costs: %v", err)
		}
	}
	if !r.covers(&c.Route) || c.Method != "" && r.Methods != nil && !slices.Contains(r.Methods, c.Method) {
		at.fail("costs: %.80q is not among the rule's requests, so it would never apply; write its whole path, or widen the rule", text)
	}
	return c
}

// largestCapacity is the most that any key can spend at once.
func (r *Rule) largestCapacity() int {
	largest := algorithms.Capacity(r.Algorithm, r.Quota)
	for _, q := range r.Plans {
		largest = max(largest, algorithms.Capacity(r.Algorithm, q))
	}
	for q := range r.OverrideQuotas() {
		largest = max(largest, algorithms.Capacity(r.Algorithm, q))
	}
	return largest
}
