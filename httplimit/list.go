package httplimit

import (
	"slices"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/web"
)

// A List is a set of methods, header values or user names, for [Options]. It can
// be changed while serving, from any goroutine. The zero List is empty.
type List struct {
	mu       sync.RWMutex
	expiry   map[string]time.Time // the zero Time means never
	unfolded map[string][]string  // the values that web.Fold would change, by what it makes of them
	sweepAt  int                  // the size at which expired entries are next dropped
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
		l.expiry, l.unfolded = map[string]time.Time{}, map[string][]string{}
	}
	for _, value := range values {
		l.expiry[value] = expiry
		if folded := web.Fold(value); folded != value && !slices.Contains(l.unfolded[folded], value) {
			l.unfolded[folded] = append(l.unfolded[folded], value)
		}
	}
	if len(l.expiry) >= l.sweepAt {
		for value, expiry := range l.expiry {
			if expired(expiry) {
				l.removeLocked(value)
			}
		}
		l.sweepAt = 2 * len(l.expiry)
	}
}

// Remove takes values off the list.
func (l *List) Remove(values ...string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, value := range values {
		l.removeLocked(value)
	}
}

func (l *List) removeLocked(value string) {
	delete(l.expiry, value)
	folded := web.Fold(value)
	if others := slices.DeleteFunc(l.unfolded[folded], func(v string) bool { return v == value }); len(others) > 0 {
		l.unfolded[folded] = others
	} else {
		delete(l.unfolded, folded)
	}
}

// Contains reports whether value is listed now.
func (l *List) Contains(value string) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.containsLocked(value)
}

func (l *List) containsLocked(value string) bool {
	expiry, ok := l.expiry[value]
	return ok && !expired(expiry)
}

// containsFolded reports whether a result of web.Fold is listed in any letter case.
func (l *List) containsFolded(folded string) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.containsLocked(folded) || slices.ContainsFunc(l.unfolded[folded], l.containsLocked)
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
