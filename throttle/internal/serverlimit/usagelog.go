package serverlimit

import (
	"slices"
	"time"
)

// A usageLog says when our own use of a budget comes back. Most headers do not tell a fixed window
// from a sliding one or a token bucket. Under all of them, what was used by the time of a
// response is back one reset later.
type usageLog struct {
	used    float64 // ever
	entries []entry // in order of time
	opened  time.Time
}

// An entry says that by this time, this much of what was ever used is back.
type entry struct {
	at   time.Time
	back float64
}

const (
	// Entries closer than a 48th of the window are merged, which delays some use by 2% of it.
	entriesPerWindow = 48
	maxEntries       = 64
)

func (l *usageLog) add(cost float64, now time.Time, window time.Duration) {
	l.used += cost
	e, n := entry{now.Add(window), l.used}, len(l.entries)
	if n > 0 && e.at.Sub(l.opened) <= window/entriesPerWindow {
		l.entries[n-1] = entry{later(e.at, l.entries[n-1].at), e.back}
		return
	}
	if n == maxEntries {
		l.entries = slices.Delete(l.entries, 0, 1)
	}
	l.entries, l.opened = append(l.entries, e), e.at
}

// outstanding is how much may still count at a time.
func (l *usageLog) outstanding(at time.Time) float64 {
	back := 0.0
	for _, e := range l.entries {
		if e.at.After(at) {
			break
		}
		back = e.back
	}
	return l.used - back
}

// downTo returns when no more than this much is outstanding, if that ever comes.
func (l *usageLog) downTo(outstanding float64) (time.Time, bool) {
	for _, e := range l.entries {
		if l.used-e.back <= outstanding {
			return e.at, true
		}
	}
	return time.Time{}, false
}
