package rulefile

import (
	"cmp"
	"strings"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// readQuota returns the rule's quota, changed by the fields that are present. rule has the rule's own fields.
func (r *Rule) readQuota(f, rule fields) algorithms.Quota {
	q := r.Quota
	if f("limit").present() {
		q.Limit = f("limit").count()
	}
	switch interval := f("interval"); {
	case r.Algorithm == algorithms.CalendarWindow{}:
		q.Per = cmp.Or(interval.period(), q.Per)
	case r.InFlight() && interval.present():
		interval.fail("an InFlight rule limits the requests under way at any moment, so it has no interval; remove that")
	default:
		q.Per = cmp.Or(interval.duration(), q.Per)
	}
	if f("zone").present() || f("anchor").present() {
		q.Anchor = r.readAnchor(f, rule)
	}
	if burst := f("burst"); burst.present() {
		q.Burst = burst.count()
		switch {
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

// readOtherQuota reads a plan or an override, which must change something.
func (r *Rule) readOtherQuota(v value, rule fields) algorithms.Quota {
	f := v.fields("limit", "interval", "burst", "zone", "anchor")
	if !f("interval").present() && !f("burst").present() && !f("zone").present() && !f("anchor").present() {
		f("limit").required("10")
	}
	return r.readQuota(f, rule)
}

func (r *Rule) readPlans(f fields) {
	f("plans").members(func(name string, member value) {
		member.field, name = "a plan", strings.TrimSpace(name)
		member.check(checkVisible(name))
		switch _, repeated := r.Plans[name]; {
		case name == "":
			member.fail("a plan has an empty name; fill it in, since a request with no plan gets the rule's own limit")
		case repeated:
			member.fail("the plan %.40q is given twice; remove one", name)
		case r.Plans == nil:
			r.Plans = map[string]algorithms.Quota{}
		}
		if q := r.readOtherQuota(member, f); r.Plans != nil {
			r.Plans[name] = q
		}
	})
}

// readOverrides keeps the keys, which may be secrets, out of its errors.
func (r *Rule) readOverrides(f fields, clients *web.Clients) {
	if !f("overrides").present() {
		return
	}
	r.Overrides = map[string]algorithms.Quota{}
	spellings, startOver := map[string]string{}, false // of the keys that were not written in their normal form
	f("overrides").members(func(written string, member value) {
		member.field, written = "an override", strings.TrimSpace(written)
		member.check(checkVisible(written))
		if r.Key.Is(Global) {
			member.fail("a global rule has only one key, so no overrides; remove them, or change the key")
		}
		key, err := r.Key.Parse(written, clients)
		member.check(err)
		quota := r.readOtherQuota(member, f)

		// The first release told these spellings apart, so its files may list both.
		_, repeated := r.Overrides[key]
		switch respelled := repeated && cmp.Or(spellings[key], key) != written && !f("ignoreCase").present(); {
		case respelled && r.Key.Is(BasicAuth) && r.Key.Parts[0].IgnoreCase:
			startOver = true
		case respelled && r.Key.Is(Header):
			if written != key {
				return
			}
		case repeated:
			member.fail("this key has two overrides; remove one")
		}
		r.Overrides[key] = quota
		if written != key {
			spellings[key] = written
		}
	})
	if startOver { // the backend has users whose names differ only in case
		r.Key.Parts[0].IgnoreCase = false
		r.readOverrides(f, clients)
	}
}

// largestCapacity is the most that any key can spend at once.
func (r *Rule) largestCapacity() int {
	largest := algorithms.Capacity(r.Algorithm, r.Quota)
	for _, quotas := range []map[string]algorithms.Quota{r.Plans, r.Overrides} {
		for _, q := range quotas {
			largest = max(largest, algorithms.Capacity(r.Algorithm, q))
		}
	}
	return largest
}
