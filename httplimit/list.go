package httplimit

import (
	"maps"
	"sync"
	"time"
)

// A List is a set of methods, header values or user names, for [Options]. It can
// be changed while serving, from any goroutine. The zero List is empty.
type List struct {
	mu      sync.RWMutex
	expiry  map[string]time.Time // the zero Time means never
	sweepAt int                  // the size at which expired entries are next dropped
}

// NewList returns a list of values that do not expire.
func NewList(values ...string) *List {
	l := new(List)
	l.Add(values...)
	return l
}

// Add lists values until they are removed.
func (l *List) Add(values ...string) { l.add(time.Time{}, values) }

// AddFor lists values for ttl from now, in place of any earlier expiry.
func (l *List) AddFor(ttl time.Duration, values ...string) { l.add(time.Now().Add(ttl), values) }

func (l *List) add(expiry time.Time, values []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.expiry == nil {
		l.expiry = map[string]time.Time{}
	}
	for _, value := range values {
		l.expiry[value] = expiry
	}
	if len(l.expiry) >= l.sweepAt {
		maps.DeleteFunc(l.expiry, func(_ string, expiry time.Time) bool { return expired(expiry) })
		l.sweepAt = 2 * len(l.expiry)
	}
}

// Remove takes values off the list.
func (l *List) Remove(values ...string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, value := range values {
		delete(l.expiry, value)
	}
}

// Contains reports whether value is listed now.
func (l *List) Contains(value string) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	expiry, ok := l.expiry[value]
	return ok && !expired(expiry)
}

// containsFunc looks at every entry, so it suits only short lists.
func (l *List) containsFunc(match func(string) bool) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for value, expiry := range l.expiry {
		if match(value) && !expired(expiry) {
			return true
		}
	}
	return false
}

func expired(expiry time.Time) bool { return !expiry.IsZero() && time.Until(expiry) <= 0 }
