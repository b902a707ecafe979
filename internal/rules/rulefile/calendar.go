package rulefile

import (
	"regexp"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
)

var monthsOrYears = regexp.MustCompile(`(?i)^(\d*)[\s\p{Zs}]*(?:(mo|months?)|y|yrs?|years?)$`)

// period is duration for a calendar window, which can also have a month or a year.
func (v value) period() time.Duration {
	m := monthsOrYears.FindStringSubmatch(v.text())
	if m == nil {
		return v.duration()
	}
	switch count, months := m[1], m[2] != ""; {
	case months && (count == "1" || count == ""):
		return algorithms.Month
	case months && count == "12", !months && (count == "1" || count == ""):
		return algorithms.Year
	}
	v.fail(`%s: only one day, week, month or year follows the calendar; write "1 month", or a fixed length such as "90d"`, v.field)
	return 0
}

// anchorLayouts are ISO 8601's. Any other order of day and month could be read two ways.
var anchorLayouts = []string{time.DateOnly, "2006-01-02T15:04", "2006-01-02T15:04:05", "2006-01-02T15:04Z07:00", time.RFC3339}

// readAnchor takes from the rule whichever of the zone and the anchor f lacks.
func (r *Rule) readAnchor(f, rule fields) time.Time {
	either := func(name string) value {
		own := f(name)
		if !own.present() {
			return rule(name)
		}
		if r.Algorithm != (algorithms.CalendarWindow{}) {
			own.fail(`only a CalendarWindow has %q; remove it, or give the rule "algorithm": "CalendarWindow"`, name)
		}
		return own
	}
	zoneField, anchor := either("zone"), either("anchor")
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

func (v value) zone() *time.Location {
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
