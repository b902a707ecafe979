package rulefile

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/rules/route"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

const sampleRoute = `{"route": "/api/*", "limit": 10, "interval": "1m"}`

// choices are the algorithms that a file can name. The first is the default.
var choices = []algorithms.Algorithm{
	algorithms.TokenBucket{}, algorithms.FixedWindow{}, algorithms.SlidingWindowLog{}, algorithms.SlidingWindowCounter{},
}

var algorithmNames = []string{"TokenBucket", "FixedWindowCounter", "SlidingWindowLog", "SlidingWindowCounter"}

func (v value) algorithm(otherwise algorithms.Algorithm) algorithms.Algorithm {
	switch {
	case !v.present():
		return otherwise
	case lookUp(v.text(), []string{"FixedWindow"}) == 0: // its name in Go
		return algorithms.FixedWindow{}
	}
	return choices[v.choice(algorithmNames...)]
}

func readRoutes(top map[string]value) (drafts []draft) {
	algorithm := top["algorithm"].algorithm(choices[0])
	for _, v := range top[Routes].list() {
		if v.field = "each of the routes"; v.doc.err != nil {
			break
		}
		drafts = append(drafts, readRoute(v, algorithm))
	}
	return drafts
}

func readRoute(v value, algorithm algorithms.Algorithm) draft {
	f := v.fields("name", "route", "methods", "host", "key", "algorithm", "limit", "interval", "burst", "overrides", "block", "shadow")
	r := Rule{
		Name:      f["name"].text(),
		Section:   Routes,
		Methods:   f["methods"].methods(),
		Key:       f["key"].key(),
		Algorithm: f["algorithm"].algorithm(algorithm),
		Block:     f["block"].duration(),
		Shadow:    f["shadow"].boolean(),
	}
	if len(r.Name) > 200 {
		f["name"].fail("name is longer than 200 bytes; shorten it")
	}
	var err error
	r.Route, err = route.Parse(f["route"].required(`"/api/*"`).text())
	f["route"].check(err)
	if f["host"].present() {
		f["host"].check(r.Route.SetHost(f["host"].text()))
	}
	f["limit"].required("10")
	f["interval"].required(`"1m"`)
	r.Quota = r.readQuota(f)
	r.Overrides = r.readOverrides(f["overrides"])

	named := r.Name != ""
	if !named {
		r.Name = strings.TrimSpace(strings.Join(r.Methods, ",") + " " + r.Route.String())
		if r.Key.Source != Caller {
			r.Name += " by " + keyNames[r.Key.Source-IP] + r.Key.Header
		}
	}
	return draft{r, named, v}
}

// readQuota returns the rule's quota, changed by the fields that are present.
func (r *Rule) readQuota(f map[string]value) algorithms.Quota {
	q := r.Quota
	if f["limit"].present() {
		q.Limit = f["limit"].count()
	}
	q.Per = cmp.Or(f["interval"].duration(), q.Per)
	if burst := f["burst"]; burst.present() {
		switch q.Burst = burst.count(); {
		case r.Algorithm != algorithms.TokenBucket{}:
			burst.fail(`only a TokenBucket has a burst; remove it, or give the rule "algorithm": "TokenBucket"`)
		case q.Burst == 0:
			burst.fail("burst must be at least 1; leave it out to make it equal the limit")
		case q.Limit == 0:
			burst.fail("a limit of 0 refuses everything, so it has no burst; remove the burst, or raise the limit")
		}
	}
	if q.Limit == 0 {
		q.Burst = 0
	}
	return q
}

// readOverrides keeps the keys, which may be secrets, out of its errors.
func (r *Rule) readOverrides(v value) (overrides map[string]algorithms.Quota) {
	v.members(func(key string, member value) {
		member.field = "an override"
		key = strings.TrimSpace(key)
		member.check(legible(key))
		client, isClient := ParseClient(key)
		if r.Key.Source == IP {
			key = ClientKey(client)
		}
		f := member.fields("limit", "interval", "burst")
		switch _, repeated := overrides[key]; {
		case r.Key.Source == Global:
			member.fail("a global rule has only one key, so no overrides; remove them, or change the key")
		case r.Key.Source == IP && !isClient:
			member.fail(`an override of a rule with the key "ip" must be for one address, such as "192.0.2.7"`)
		case key == "":
			member.fail("an override has an empty key; fill it in or remove it")
		case repeated:
			member.fail("this key has two overrides; remove one")
		case !f["interval"].present() && !f["burst"].present():
			f["limit"].required("10")
		}
		if overrides == nil {
			overrides = map[string]algorithms.Quota{}
		}
		overrides[key] = r.readQuota(f)
	})
	return overrides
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
