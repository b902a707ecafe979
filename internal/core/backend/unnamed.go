package backend

import (
	"errors"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"weak"
)

var errEqualUnnamed = errors.New("ratelimiter: an unnamed limiter with an equal template is already open on this storage, and the two would share their keys; give each its own Options.Name, or the same one if they should share")

// unnamed holds the open limiters that have no name. It holds them weakly, so that a limiter needs no closing.
var unnamed = struct {
	mu       sync.Mutex
	byPrefix map[string][]weak.Pointer[Namespace]
}{byPrefix: map[string][]weak.Pointer[Namespace]{}}

// ClaimPrefix is for a storage in which equal unnamed limiters would share their keys. It
// fails if one that equals ns is open there. Closing the backend must call ReleasePrefix.
func (ns *Namespace) ClaimPrefix() error {
	if !ns.Unnamed {
		return nil
	}
	unnamed.mu.Lock()
	defer unnamed.mu.Unlock()
	for _, p := range unnamed.byPrefix[ns.Prefix] {
		if other := p.Value(); other != nil && SameStorage(ns.Storage, other.Storage) {
			return errEqualUnnamed
		}
	}
	p := weak.Make(ns)
	unnamed.byPrefix[ns.Prefix] = append(unnamed.byPrefix[ns.Prefix], p)
	runtime.AddCleanup(ns, func(prefix string) { releasePrefix(prefix, p) }, ns.Prefix)
	return nil
}

// ReleasePrefix undoes ClaimPrefix.
func (ns *Namespace) ReleasePrefix() { releasePrefix(ns.Prefix, weak.Make(ns)) }

func releasePrefix(prefix string, p weak.Pointer[Namespace]) {
	unnamed.mu.Lock()
	defer unnamed.mu.Unlock()
	unnamed.byPrefix[prefix] = slices.DeleteFunc(unnamed.byPrefix[prefix], func(other weak.Pointer[Namespace]) bool { return other == p })
	if len(unnamed.byPrefix[prefix]) == 0 {
		delete(unnamed.byPrefix, prefix)
	}
}

// identical is ==, and also works where that would panic: a storage may well be a
// struct with a map in it. One that holds functions cannot be told from another.
func identical(a, b reflect.Value) bool {
	if !a.IsValid() || !b.IsValid() || a.Type() != b.Type() {
		return !a.IsValid() && !b.IsValid()
	}
	switch a.Kind() {
	case reflect.Map, reflect.Slice:
		return a.UnsafePointer() == b.UnsafePointer()
	case reflect.Func:
		return a.IsNil() && b.IsNil()
	case reflect.Interface:
		return identical(a.Elem(), b.Elem())
	case reflect.Struct:
		for i := range a.NumField() {
			if !identical(a.Field(i), b.Field(i)) {
				return false
			}
		}
		return true
	}
	return a.Comparable() && a.Equal(b)
}
