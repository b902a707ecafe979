package table

import (
	"math"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// A registry gives values numbers, so that a slot can name one without holding a
// pointer. Values are never forgotten, so the numbers can run out.
type registry[K comparable, V any] struct {
	values atomic.Pointer[[]V] // only appended to, so readers need no lock

	mu      sync.RWMutex
	numbers map[K]uint16
}

// The numbers below firstNumber are free to mean something else.
const firstNumber = 2

func (r *registry[K, V]) get(number uint16) *V { return &(*r.values.Load())[number] }

func (r *registry[K, V]) all() []V {
	if values := r.values.Load(); values != nil {
		return (*values)[firstNumber:]
	}
	return nil
}

// number returns the key's number, and creates its value if it is new and no number above last is needed.
func (r *registry[K, V]) number(key K, last uint16, create func(number uint16) V) (number uint16, ok bool) {
	r.mu.RLock()
	number, ok = r.numbers[key]
	r.mu.RUnlock()
	if ok {
		return number, true
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if number, ok := r.numbers[key]; ok || firstNumber+len(r.numbers) > int(last) {
		return number, ok
	}
	if r.numbers == nil {
		r.numbers = map[K]uint16{}
		r.values.Store(new(make([]V, firstNumber)))
	}
	number = uint16(firstNumber + len(r.numbers))
	r.numbers[key] = number
	r.values.Store(new(append(*r.values.Load(), create(number))))
	return number, true
}

// A rule is what it takes to make sense of a slot's numbers.
type rule struct {
	algorithm algorithms.Algorithm
	quota     entry.Quota
}

// hashable reports whether a user's algorithm can be part of a map's key.
func hashable(a algorithms.Algorithm) bool { return a != nil && reflect.ValueOf(a).Comparable() }

// ruleNumber returns the number of a hashable algorithm with a quota, or spilled.
func (t *Table) ruleNumber(a algorithms.Algorithm, q entry.Quota) uint16 {
	r := rule{algorithm: a, quota: q}
	if number, ok := t.rules.number(r, math.MaxUint16, func(uint16) rule { return r }); ok {
		return number
	}
	return spilled
}
