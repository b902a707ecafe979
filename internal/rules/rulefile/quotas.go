package rulefile

import (
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
)

// quotaFields are what a rule, a plan and an override have in common.
type quotaFields struct {
	Limit       scalar `json:"limit"`
	Interval    scalar `json:"interval"`
	Burst       scalar `json:"burst"`
	Zone        scalar `json:"zone"`
	Anchor      scalar `json:"anchor"`
	Description span   `json:"description"`
}

// mayUse is also true if the rule's algorithm is in doubt, so that the doubt is the only error.
func (r *Rule) mayUse(a algorithms.Algorithm) bool { return r.Algorithm == a || r.Algorithm == nil }

// readQuota returns the rule's quota, changed by the fields that are present. rule has the rule's own fields.
func (r *Rule) readQuota(f, rule *quotaFields) algorithms.Quota {
	q := r.Quota
	limit, interval := f.Limit.limit()
	if f.Limit.present() && f.Limit.sound() {
		q.Limit = limit
	}
	switch {
	case interval != "" && f.Interval.present():
		f.Interval.fail("the limit %.40q already has an interval; remove this one, or write the limit as a number", f.Limit.text())
	case interval != "":
		q.Per = r.readInterval(interval, f.Limit)
	case f.Interval.present():
		q.Per = r.readInterval(f.Interval.text(), f.Interval)
	}
	if f.Zone.present() || f.Anchor.present() {
		q.Anchor = r.readAnchor(f, rule)
	}
	if burst := f.Burst; burst.present() {
		q.Burst = burst.count()
		switch {
		case !r.mayUse(algorithms.TokenBucket{}):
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

func (r *Rule) readInterval(text string, from scalar) time.Duration {
	parse := parseLength
	if r.mayUse(algorithms.CalendarWindow{}) {
		parse = parsePeriod
	}
	if r.InFlight() {
		from.fail("an InFlight rule limits the requests under way at any moment, so it has no interval; remove that")
	}
	d, err := parse(text)
	from.check(err)
	return d
}

// readOtherQuota reads a plan or an override, which must change something.
func (r *Rule) readOtherQuota(o object[quotaFields], rule *quotaFields) algorithms.Quota {
	f := o.decode()
	if !f.Interval.present() && !f.Burst.present() && !f.Zone.present() && !f.Anchor.present() {
		f.Limit.require("10")
	}
	return r.readQuota(f, rule)
}

func (r *Rule) readPlans(f *ruleFields) {
	for name, plan := range f.Plans.entries("a plan") {
		if _, repeated := r.Plans[name]; name == "" {
			plan.fail("a plan has an empty name; fill it in, since a request with no plan gets the rule's own limit")
		} else if repeated {
			plan.fail("the plan %.40q is given twice; remove one", name)
		}
		if r.Plans == nil {
			r.Plans = map[string]algorithms.Quota{}
		}
		r.Plans[name] = r.readOtherQuota(plan, &f.quotaFields)
	}
}

// anchorLayouts are ISO 8601's. Any other order of day and month could be read two ways.
var anchorLayouts = []string{time.DateOnly, "2006-01-02T15:04", "2006-01-02T15:04:05", "2006-01-02T15:04Z07:00", time.RFC3339}

// readAnchor takes from the rule whichever of the zone and the anchor f lacks.
func (r *Rule) readAnchor(f, rule *quotaFields) time.Time {
	either := func(own, inherited scalar) scalar {
		if !own.present() {
			return inherited
		}
		if !r.mayUse(algorithms.CalendarWindow{}) {
			own.fail(`only a CalendarWindow has %q; remove it, or give the rule "algorithm": "CalendarWindow"`, own.field)
		}
		return own
	}
	zoneField, anchor := either(f.Zone, rule.Zone), either(f.Anchor, rule.Anchor)
	zone := zoneField.zone()
	if !anchor.present() {
		return defaultAnchor(zone)
	}
	text := strings.Replace(strings.ToUpper(anchor.text()), " ", "T", 1)
	for _, layout := range anchorLayouts {
		t, err := time.ParseInLocation(layout, text, zone)
		if err == nil && zoneField.present() {
			return t.In(zone)
		} else if err == nil {
			return t
		}
	}
	anchor.fail(`anchor: %.40q is not a date; write it like "2026-01-31" or "2026-01-31T09:00"`, anchor.text())
	return time.Time{}
}

// defaultAnchor is midnight on a Monday, the 1st of January.
func defaultAnchor(zone *time.Location) time.Time {
	return time.Date(2001, time.January, 1, 0, 0, 0, 0, zone)
}

func (v scalar) zone() *time.Location {
	name := v.text()
	if zone := v.doc.zones[name]; zone != nil {
		return zone
	}
	zone, err := time.LoadLocation(name)
	if err != nil || name == "Local" { // which could differ between the processes that share the rule
		v.fail(`unknown zone %.60q; write its IANA name, in its letter case, such as "Europe/Berlin" or "UTC"`, name)
		return time.UTC
	}
	v.doc.zones[name] = zone
	return zone
}
