package top

import (
	"slices"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
)

// An entry is one key under one rule.
type entry struct {
	hash  uint64
	count float64 // its refusals, decayed
	key   string

	// source is the rule's as of the refusal. Labelled by that of a later file, a secret could pass for a name.
	source rulefile.Key

	// The rest is only for a block.
	until     time.Time
	estimated bool // until comes from a refusal's RetryAfter, so the block may end sooner
	manual    bool
}

// outranks keeps an operator's blocks in sight when a flood has started thousands of others.
func (e *entry) outranks(other *entry) bool {
	if e.manual != other.manual {
		return e.manual
	}
	return e.count > other.count
}

// A list is short enough that a scan is as fast as a map.
type list []entry

func (l list) find(hash uint64) *entry {
	for i := range l {
		if l[i].hash == hash {
			return &l[i]
		}
	}
	return nil
}

// offer adds e if there is room, or else in place of a lower entry, which it returns.
func (l *list) offer(e *entry, most int, used *budget) (added bool, dropped entry) {
	var place *entry
	if len(*l) < most {
		*l = append(*l, entry{})
		place = &(*l)[len(*l)-1]
	} else {
		place = l.lowest()
		if !e.outranks(place) {
			return false, entry{}
		}
		dropped = *place
		used.release(dropped.key)
	}
	*place = *e
	place.key = strings.Clone(e.key) // which may be part of a request's buffer
	used.spend(e.key)
	return true, dropped
}

func (l list) lowest() *entry {
	lowest := &l[0]
	for i := range l {
		if lowest.outranks(&l[i]) {
			lowest = &l[i]
		}
	}
	return lowest
}

func (l list) decay(factor float64) {
	for i := range l {
		l[i].count *= factor
	}
}

func (l *list) remove(unwanted func(*entry) bool, used *budget) {
	kept := (*l)[:0]
	for i := range *l {
		if e := &(*l)[i]; unwanted(e) {
			used.release(e.key)
		} else {
			kept = append(kept, *e)
		}
	}
	if len(kept) < len(*l) {
		*l = slices.Concat(kept) // a new array, since the budget no longer pays for the old one
	}
}
