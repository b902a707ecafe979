package rulefile

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/rules/route"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

const sampleRoute = `{"route": "/api/*", "limit": 10, "interval": "1m"}`

// choices are the algorithms that a file can name. The first is the default.
var choices = []algorithms.Algorithm{
	algorithms.TokenBucket{}, algorithms.FixedWindow{}, algorithms.SlidingWindowLog{}, algorithms.SlidingWindowCounter{},
	algorithms.CalendarWindow{}, algorithms.InFlight{},
}

var algorithmNames = []string{"TokenBucket", "FixedWindowCounter", "SlidingWindowLog", "SlidingWindowCounter", "CalendarWindow", "InFlight"}

// AlgorithmName returns what a file calls an algorithm.
func AlgorithmName(a algorithms.Algorithm) string { return algorithmNames[slices.Index(choices, a)] }

func (v value) algorithm(otherwise algorithms.Algorithm) algorithms.Algorithm {
	switch {
	case !v.present():
		return otherwise
	case lookUp(v.text(), []string{"FixedWindow"}) == 0: // its name in Go
		return algorithms.FixedWindow{}
	}
	return choices[v.choice(algorithmNames...)]
}

func (f *File) readRoutes(top fields, tolerance float64) (drafts []draft) {
	defaults := Rule{Section: Routes, Algorithm: top("algorithm").algorithm(choices[0]), Cost: 1, Tolerance: tolerance}
	for _, v := range top(Routes).list() {
		v.field = "each of the routes"
		if v.doc.err != nil {
			break
		}
		drafts = append(drafts, readRoute(v, defaults, f.Clients))
	}
	return drafts
}

var ruleFields = []string{
	"name", "route", "except", "methods", "host", "key", "ignoreCase", "algorithm", "limit", "interval", "burst", "zone", "anchor",
	"plans", "overrides", "cost", "costs", "countStatus", "wait", "block", "tolerance", "shadow", "message",
}

func readRoute(v value, r Rule, clients *web.Clients) draft {
	f := v.fields(ruleFields...)
	r.Name = f("name").text()
	if len(r.Name) > 200 {
		f("name").fail("name is longer than 200 bytes; shorten it")
	}
	r.Methods = f("methods").methods()
	r.Key = f("key").key(f("ignoreCase"))
	r.Algorithm = f("algorithm").algorithm(r.Algorithm)
	r.CountStatus = f("countStatus").statuses()
	r.Wait, r.Block = f("wait").duration(), f("block").duration()
	r.Shadow, r.Message = f("shadow").boolean(), f("message").text()
	r.readPaths(f)
	f("limit").required("10")
	switch {
	case !r.InFlight():
		f("interval").required(`"1m"`)
		r.Tolerance = f("tolerance").tolerance(r.Tolerance)
	case r.CountStatus != nil:
		f("countStatus").fail("an InFlight rule holds a place for every request, so it has no countStatus; remove that")
	case f("tolerance").present():
		f("tolerance").fail("an InFlight rule asks the storage for every place, so it has no tolerance; remove that")
	default:
		r.Quota.Per, r.Tolerance = lease, 0
	}
	r.Quota = r.readQuota(f, f)
	r.readPlans(f)
	r.readOverrides(f, clients)
	r.readCosts(f)

	named := r.Name != ""
	if !named && v.doc.err == nil {
		r.Name = strings.TrimSpace(strings.Join(r.Methods, ",") + " " + join(r.Routes, route.Pattern.String, ","))
		if !r.Key.Is(Caller) {
			r.Name += " by " + join(r.Key.Parts, Part.String, ",")
		}
	}
	return draft{r, named, v}
}

func join[T route.Pattern | Part | netip.Prefix](elements []T, text func(T) string, separator string) string {
	texts := make([]string, len(elements))
	for i, element := range elements {
		texts[i] = text(element)
	}
	return strings.Join(texts, separator)
}

func (r *Rule) readPaths(f fields) {
	for _, element := range f("route").required(`"/api/*"`).nonEmptyList() {
		pattern := element.pattern(element.text())
		if f("host").present() {
			f("host").check(pattern.SetHost(f("host").text()))
		}
		for _, part := range r.Key.Parts {
			if part.Source == Path && !pattern.HasParameter(part.Name) {
				element.fail("the key is path:%s, but the route %.80q has no {%[1]s}; add that, or change the key", part.Name, element.text())
			}
		}
		r.Routes = append(r.Routes, pattern)
	}
	for _, element := range f("except").list() {
		pattern := element.pattern(element.text())
		if !r.covers(&pattern) {
			element.fail("except: %.80q is not among the rule's routes, so it leaves nothing out; write its whole path", element.text())
		}
		r.Except = append(r.Except, pattern)
	}
}

func (v value) pattern(text string) route.Pattern {
	pattern, err := route.Parse(text)
	v.check(err)
	return pattern
}

func (r *Rule) covers(pattern *route.Pattern) bool {
	return slices.ContainsFunc(r.Routes, func(own route.Pattern) bool { return own.Overlaps(pattern) })
}

// statuses reads numbers, and classes such as "4xx".
func (v value) statuses() (statuses []int) {
	for _, element := range v.nonEmptyList() {
		text, width := strings.ToLower(element.text()), 1
		if class, ok := strings.CutSuffix(text, "xx"); ok {
			text, width = class+"00", 100
		}
		first, err := strconv.Atoi(text)
		if err != nil || first < 100 || first > 599 {
			element.fail(`%s: %.40q is not a status; write it like 401, or "4xx" for a whole class`, v.field, element.text())
			return nil
		}
		for i := range width {
			statuses = append(statuses, first+i)
		}
		slices.Sort(statuses)
		statuses = slices.Compact(statuses)
	}
	return statuses
}

// knownMethods is a closed list, since a mistyped method would switch its rule off.
var knownMethods = strings.Fields(`GET HEAD POST PUT PATCH DELETE OPTIONS CONNECT TRACE QUERY PURGE
	PROPFIND PROPPATCH MKCOL MKCALENDAR COPY MOVE LOCK UNLOCK REPORT SEARCH`)

func (v value) methods() (methods []string) {
	for _, element := range v.list() {
		element.field = "method"
		methods = append(methods, web.Method(knownMethods[element.choice(knownMethods...)]))
	}
	if v.present() && methods == nil {
		v.fail("methods is empty; list some, or leave it out to match all")
	}
	slices.Sort(methods)
	return slices.Compact(methods)
}
