package rulefile

import (
	"encoding/json/jsontext"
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

// algorithm returns nil if the value names none that is known.
func (v scalar) algorithm(otherwise algorithms.Algorithm) algorithms.Algorithm {
	switch {
	case !v.present():
		return otherwise
	case lookUp(v.text(), []string{"FixedWindow"}) == 0: // its name in Go
		return algorithms.FixedWindow{}
	}
	if i := v.choice(algorithmNames...); v.sound() {
		return choices[i]
	}
	return nil
}

type ruleFields struct {
	Name       scalar       `json:"name"`
	Route      list[scalar] `json:"route"`
	Except     list[scalar] `json:"except"`
	Methods    list[scalar] `json:"methods"`
	Host       scalar       `json:"host"`
	Key        list[scalar] `json:"key"`
	IgnoreCase scalar       `json:"ignoreCase"`
	Algorithm  scalar       `json:"algorithm"`
	quotaFields
	Plans       table[object[quotaFields]] `json:"plans"`
	Overrides   table[object[quotaFields]] `json:"overrides"`
	Cost        scalar                     `json:"cost"`
	Costs       table[scalar]              `json:"costs"`
	CountStatus list[scalar]               `json:"countStatus"`
	Wait        scalar                     `json:"wait"`
	Block       scalar                     `json:"block"`
	MaxBlock    scalar                     `json:"maxBlock"`
	Tolerance   scalar                     `json:"tolerance"`
	Shadow      scalar                     `json:"shadow"`
	Message     scalar                     `json:"message"`
	Headers     list[scalar]               `json:"headers"`
}

// readRule completes r, which has the file's defaults. Where a field is wrong, r gets a value
// against which no other field can fail.
func readRule(o object[ruleFields], r Rule, clients *web.Clients) *draft {
	errorsBefore := len(o.doc.errors)
	f := o.decode()
	r.Name = f.Name.text()
	if len(r.Name) > 200 {
		f.Name.fail("name is longer than 200 bytes; shorten it")
	}
	r.Methods = readMethods(f.Methods)
	r.Key = readKey(f.Key, f.IgnoreCase)
	r.CountStatus = readStatuses(f.CountStatus)
	r.Wait = f.Wait.duration()
	r.Shadow, r.Message = f.Shadow.boolean(), f.Message.text()
	r.NoHeaders = readNoHeaders(f.Headers)
	r.readBlock(f)
	r.readPaths(f)
	r.readAmounts(f, clients)

	d := &draft{Rule: r, named: r.Name != "" && f.Name.sound(), from: o.span}
	d.faulty = len(o.doc.errors) > errorsBefore || r.Algorithm == nil
	if !d.named {
		d.Name = strings.TrimSpace(strings.Join(r.Methods, ",") + " " + join(r.Routes, route.Pattern.String, ","))
		if !r.Key.Is(Caller) {
			d.Name += " by " + join(r.Key.Parts, Part.String, ",")
		}
	}
	return d
}

// readAmounts reads the algorithm and all that depends on it.
func (r *Rule) readAmounts(f *ruleFields, clients *web.Clients) {
	errorsBefore := len(f.Limit.doc.errors)
	r.Algorithm = f.Algorithm.algorithm(r.Algorithm)
	if f.Algorithm.excused {
		r.Algorithm = nil
	}
	switch {
	case !r.InFlight():
		r.Tolerance = f.Tolerance.tolerance(r.Tolerance)
	case f.CountStatus.present():
		f.CountStatus.fail("an InFlight rule holds a place for every request, so it has no countStatus; remove that")
	case f.MaxBlock.present():
		f.MaxBlock.fail("an InFlight rule cannot remember its blocks, so it has no maxBlock; remove that")
	case f.Tolerance.present():
		f.Tolerance.fail("an InFlight rule asks the storage for every place, so it has no tolerance; remove that")
	default:
		r.Quota.Per, r.Tolerance = lease, 0
	}
	f.Limit.require("10")
	r.Quota.Limit = 1 // stays if the limit is wrong, where 0 would be at odds with a burst
	r.Quota = r.readQuota(&f.quotaFields, &f.quotaFields)
	// A limit that is unreadable text may have been meant to hold the interval.
	if r.Quota.Per == 0 && !r.mayUse(algorithms.InFlight{}) && (f.Limit.sound() || f.Limit.json().Kind() != jsontext.KindString) {
		f.Interval.require(`"1m"`)
	}
	r.readPlans(f)
	r.readOverrides(f, clients)

	var capacity int
	if r.Algorithm != nil && len(f.Limit.doc.errors) == errorsBefore {
		capacity = r.largestCapacity()
	}
	r.readCosts(f, capacity)
}

func (r *Rule) readBlock(f *ruleFields) {
	r.Block, r.MaxBlock = f.Block.duration(), f.MaxBlock.duration()
	switch {
	case !f.MaxBlock.present() || !f.Block.sound():
	case !f.Block.present():
		f.MaxBlock.fail(`maxBlock is how long a repeated block may grow, so it needs a first one; add it, as in "block": "1m"`)
	case r.MaxBlock < r.Block:
		f.MaxBlock.fail("maxBlock is shorter than the block of %s; raise it, or leave it out", FormatDuration(r.Block))
	}
}

func readNoHeaders(headers list[scalar]) bool {
	for element := range headers.nonEmpty {
		if lookUp(unquote(element.json()), []string{"none"}) < 0 {
			headers.fail(`a rule's headers can only be "none"; the families are chosen for the whole file, so put them beside "routes"`)
		}
	}
	return headers.present()
}

func join[T route.Pattern | Part | netip.Prefix](elements []T, text func(T) string, separator string) string {
	texts := make([]string, len(elements))
	for i, element := range elements {
		texts[i] = text(element)
	}
	return strings.Join(texts, separator)
}

func (r *Rule) readPaths(f *ruleFields) {
	f.Route.require(`"/api/*"`)
	for element := range f.Route.nonEmpty {
		pattern, err := route.Parse(element.text())
		if element.check(err); !element.sound() {
			pattern = route.Everything
		}
		if f.Host.present() {
			f.Host.check(pattern.SetHost(f.Host.text()))
		}
		for _, part := range r.Key.Parts {
			if part.Source == Path && !pattern.HasParameter(part.Name) {
				element.fail("the key is path:%s, but the route %.80q has no {%[1]s}; add that, or change the key", part.Name, element.text())
			}
		}
		r.Routes = append(r.Routes, pattern)
	}
	for element := range f.Except.all {
		pattern, err := route.ParseException(element.text())
		element.check(err)
		if !r.covers(&pattern) {
			element.fail("except: %.80q is not among the rule's routes, so it leaves nothing out; write its whole path", element.text())
		}
		r.Except = append(r.Except, pattern)
	}
}

// covers is true of any pattern if the routes are missing, which is an error of its own.
func (r *Rule) covers(pattern *route.Pattern) bool {
	return r.Routes == nil || slices.ContainsFunc(r.Routes, func(own route.Pattern) bool { return own.Overlaps(pattern) })
}

// readStatuses reads numbers, and classes such as "4xx".
func readStatuses(l list[scalar]) (statuses []int) {
	for element := range l.nonEmpty {
		text, width := strings.ToLower(element.text()), 1
		if class, ok := strings.CutSuffix(text, "xx"); ok {
			text, width = class+"00", 100
		}
		first, err := strconv.Atoi(text)
		if err != nil || first < 100 || first > 599 {
			element.fail(`%s: %.40q is not a status; write it like 401, or "4xx" for a whole class`, l.field, element.text())
			continue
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

func readMethods(l list[scalar]) (methods []string) {
	if l.empty() {
		l.fail("methods is empty; list some, or leave it out to match all")
	}
	sound := true
	for element := range l.all {
		element.field = "method"
		methods = append(methods, web.Method(knownMethods[element.choice(knownMethods...)]))
		sound = sound && element.sound()
	}
	if !sound {
		return nil
	}
	slices.Sort(methods)
	return slices.Compact(methods)
}
