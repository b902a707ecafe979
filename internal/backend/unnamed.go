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

// unnamed holds the open limiters that have no name.
var unnamed = namespaces{byPrefix: map[string][]weak.Pointer[Namespace]{}}

// namespaces holds its members weakly, so that a limiter needs no closing.
type namespaces struct {
	mu       sync.Mutex
	byPrefix map[string][]weak.Pointer[Namespace]
}

// ClaimPrefix is for a storage in which equal unnamed limiters would share their keys. It
// fails if one that equals ns is open there. Closing the backend must call ReleasePrefix.
func (ns *Namespace) ClaimPrefix() error {
	n := &unnamed
	if !ns.Unnamed {
		return nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, p := range n.byPrefix[ns.Prefix] {
		if other := p.Value(); other != nil && identical(reflect.ValueOf(ns.Storage), reflect.ValueOf(other.Storage)) {
			return errEqualUnnamed
		}
	}
	p := weak.Make(ns)
	n.byPrefix[ns.Prefix] = append(n.byPrefix[ns.Prefix], p)
	runtime.AddCleanup(ns, func(prefix string) { n.forget(prefix, p) }, ns.Prefix)
	return nil
}

// ReleasePrefix undoes ClaimPrefix.
func (ns *Namespace) ReleasePrefix() { unnamed.forget(ns.Prefix, weak.Make(ns)) }

func (n *namespaces) forget(prefix string, p weak.Pointer[Namespace]) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.byPrefix[prefix] = slices.DeleteFunc(n.byPrefix[prefix], func(other weak.Pointer[Namespace]) bool { return other == p })
	if len(n.byPrefix[prefix]) == 0 {
		delete(n.byPrefix, prefix)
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
