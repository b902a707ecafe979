package rulefile

import (
	"cmp"
	"slices"
	"strings"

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

func (r *Rule) readCosts(f fields) {
	if !f("cost").present() && !f("costs").present() {
		return
	}
	capacity := r.largestCapacity()
	cost := func(v value) int {
		n := v.count()
		if n > capacity && capacity > 0 {
			v.fail("a cost of %d could never pass, since at most %d can be spent at once; lower it, or raise the limit or burst", n, capacity)
		}
		return n
	}
	if f("cost").present() {
		r.Cost = cost(f("cost"))
	}
	seen := map[string]bool{}
	f("costs").members(func(requests string, member value) {
		c := r.readRequests(strings.TrimSpace(requests), member)
		if seen[c.requests()] {
			member.fail("costs has %.80q twice; remove one", requests)
		}
		member.field, seen[c.requests()] = "a cost", true
		c.Cost = cost(member.required("5"))
		r.Costs = append(r.Costs, c)
	})
	slices.SortStableFunc(r.Costs, func(a, b Cost) int {
		return cmp.Or(route.Compare(&a.Route, &b.Route), cmp.Compare(b.Method, a.Method), cmp.Compare(b.Cost, a.Cost))
	})
}

// readRequests reads "POST /export", "/export" or "POST".
func (r *Rule) readRequests(text string, at value) Cost {
	at.check(checkVisible(text))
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
		c.Route = at.pattern(path)
	}
	if !r.covers(&c.Route) || c.Method != "" && r.Methods != nil && !slices.Contains(r.Methods, c.Method) {
		at.fail("costs: %.80q is not among the rule's requests, so it would never apply; write its whole path, or widen the rule", text)
	}
	return c
}
