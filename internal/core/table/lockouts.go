package table

import (
	"encoding/binary"
	"sync"
)

// The second release could evict an exhausted key. It then refused every absent key of that group whose
// digest was in the same class, for as long as the key would have been refused. Those lockouts
// are in its files, so they are kept until they end, and such a key reads as blocked. None is added.
type lockouts struct {
	onChange func()

	mu     sync.Mutex // is taken under a shard's lock
	groups map[uint64]*groupLockouts
	lifted []byte // changes that have yet to be saved
}

type groupLockouts struct {
	classes uint64
	until   map[uint64]int64 // by class
}

func (t *Table) hasLockouts() bool { return t.durable != nil && t.durable.lockouts.groups != nil }

func (l *lockouts) load(b []byte, now int64) error {
	name, classes := binary.BigEndian.Uint64(b), binary.BigEndian.Uint64(b[8:])
	class, until := binary.BigEndian.Uint64(b[16:]), int64(binary.BigEndian.Uint64(b[24:]))
	if class >= classes {
		return errBadChange
	}
	g := l.groups[name]
	if until <= now {
		if g != nil {
			delete(g.until, class)
		}
		return nil
	}
	if l.groups == nil {
		l.groups = map[uint64]*groupLockouts{}
	}
	if g == nil {
		g = &groupLockouts{classes, map[uint64]int64{}}
		l.groups[name] = g
	}
	g.until[class] = until
	return nil
}

func (l *lockouts) until(of *group, key digest) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if g := l.groups[of.name.hi]; g != nil {
		return g.until[key.hi%g.classes]
	}
	return 0
}

// lift ends the lockout of a key's whole class.
func (l *lockouts) lift(of *group, key digest) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if g := l.groups[of.name.hi]; g != nil && g.until[key.hi%g.classes] != 0 {
		delete(g.until, key.hi%g.classes)
		l.lifted = appendLockout(l.lifted, of.name.hi, g.classes, key.hi%g.classes, 0)
		l.onChange()
	}
}

func (l *lockouts) appendChanges(b []byte) []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	b, l.lifted = append(b, l.lifted...), nil
	return b
}

func (l *lockouts) appendAll(b []byte, now int64) []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	for name, g := range l.groups {
		for class, until := range g.until {
			if until > now {
				b = appendLockout(b, name, g.classes, class, until)
			}
		}
	}
	return b
}

func appendLockout(b []byte, group, classes, class uint64, until int64) []byte {
	b = append(b, kindLockout)
	for _, n := range [...]uint64{group, classes, class, uint64(until)} {
		b = binary.BigEndian.AppendUint64(b, n)
	}
	return b
}
