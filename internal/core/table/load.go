package table

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"

	"github.com/ratelimiter/ratelimiter/internal/core/clock"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

var errBadChange = errors.New("a saved key cannot be read")

// Load applies the whole changes that b starts with, and returns their length. It keeps no part of
// b. It takes no lock, so the table must not be in use yet, and it ignores the table's bound, since
// a later change may remove a key.
func (d *Durable) Load(b []byte) (n int, err error) {
	now := clock.Now()
	offset := now - clock.SystemClock().At(now) // times are saved by the system's clock
	for n < len(b) && err == nil {
		change := b[n:]
		size := sizeOfChange(change)
		if size > uint64(len(change)) {
			break
		}
		err = d.Table.loadChange(change[:size], now, offset)
		n += int(size)
	}
	return n, err
}

// sizeOfChange returns more than len(b) if b is only the start of one.
func sizeOfChange(b []byte) uint64 {
	switch {
	case b[0] == kindRemoval:
		return removalSize
	case b[0] == kindLockout:
		return lockoutSize
	case len(b) < keyHeadSize:
		return keyHeadSize
	}
	return keyHeadSize + uint64(binary.BigEndian.Uint32(b[keyHeadSize-4:]))
}

func (t *Table) loadChange(change []byte, now, offset int64) error {
	kind, b := change[0], change[1:]
	if kind == kindLockout {
		return t.loadLockout(b, now, offset)
	}
	key := digest{binary.BigEndian.Uint64(b), uint64(b[8])<<32 | uint64(binary.BigEndian.Uint32(b[9:]))}
	s := t.shard(key)
	if old := s.find(key); old != nil {
		old.group &^= flagSaved // so that this is not noted as a change
		t.removeLocked(s, old, 0)
	}
	if kind == kindRemoval {
		return nil
	}

	b = b[digestSize:]
	number, until, value := int(b[0]), int64(binary.BigEndian.Uint64(b[9:])), change[keyHeadSize:]
	if number >= len(savedAlgorithms) || kind != kindValue && (kind != kindEntry || number == 0) {
		return errBadChange
	}
	until = shiftedTime(until, offset)
	if until <= now {
		return nil
	}
	t.keys.Add(1)
	sl := t.insertLocked(s, key, t.group(digest{hi: binary.BigEndian.Uint64(b[1:])}))
	sl.group |= flagSaved

	a := savedAlgorithms[number]
	if kind == kindValue { // until it is next charged, it counts as pinned, since the table cannot read it
		s.setValue(sl, &record{expiry(until), bytes.Clone(value), a})
		return nil
	}
	e, err := entry.Decode(a, value)
	if err != nil {
		return errBadChange
	}
	if offset != 0 {
		e = shifted(&e, a, offset)
	}
	if e.Quota.Per != 0 && e.BlockedUntil <= now && !e.HasLog() && len(e.More) == 0 {
		if rule := t.ruleNumber(a, e.Quota); rule != spilled {
			sl.rule, sl.at, sl.used, sl.aux = rule, e.State.At, e.State.Used, e.State.Aux
			return nil
		}
	}
	s.setValue(sl, &largeEntry{e, a})
	return nil
}

// loadLockout keeps the number of classes that the group had, whatever the table's bound is now.
func (t *Table) loadLockout(b []byte, now, offset int64) error {
	classes, index, until := binary.BigEndian.Uint64(b[8:]), binary.BigEndian.Uint64(b[16:]), int64(binary.BigEndian.Uint64(b[24:]))
	if index >= classes || classes > math.MaxInt/8 {
		return errBadChange
	}
	until = shiftedTime(until, offset)
	if until > now {
		g := t.group(digest{hi: binary.BigEndian.Uint64(b)})
		if g.lockouts.Load() == nil {
			g.lockouts.Store(new(make(lockouts, classes)))
		}
		class := g.lockouts.Load().of(index)
		class.Store(max(class.Load(), until))
	}
	return nil
}
