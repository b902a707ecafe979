package table

import (
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/ratelimiter/ratelimiter/algorithms"
)

// A rule is what it takes to make sense of a slot's numbers.
type rule struct {
	algorithm algorithms.Algorithm
	quota     algorithms.Quota
}

// Rules are never forgotten, so their number is bounded. Keys of further ones spill.
const maxRules = 1 << 16

// rules lets a slot name its rule by a number rather than a pointer.
type rules struct {
	list atomic.Pointer[[]rule] // only appended to, so readers need no lock

	mu      sync.RWMutex
	numbers map[rule]uint32
}

func (r *rules) get(number uint32) *rule { return &(*r.list.Load())[number] }

// hashable reports whether a user's algorithm can be part of a map's key.
func hashable(a algorithms.Algorithm) bool { return a != nil && reflect.ValueOf(a).Comparable() }

// number returns the rule's number, or spilled if it can have none.
func (r *rules) number(of rule) uint32 {
	r.mu.RLock()
	number, ok := r.numbers[of]
	r.mu.RUnlock()
	if ok {
		return number
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if number, ok := r.numbers[of]; ok {
		return number
	}
	if len(r.numbers) >= maxRules {
		return spilled
	}
	if r.numbers == nil {
		r.numbers = map[rule]uint32{}
		r.list.Store(new(make([]rule, firstRule)))
	}
	list := append(*r.list.Load(), of)
	r.list.Store(&list)
	r.numbers[of] = uint32(len(list) - 1)
	return r.numbers[of]
}
