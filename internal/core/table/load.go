package table

import (
	"bytes"
	"encoding/binary"
	"errors"

	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

var errBadChange = errors.New("a saved key cannot be read")

// Load applies the whole changes that b starts with, and returns their length. It keeps no part of
// b. It takes no lock, so the table must not be in use yet, and it ignores the table's bound, since
// a later change may remove a key.
func (d *Durable) Load(b []byte) (n int, err error) {
	at := d.Table.clock.read()
	for n < len(b) && err == nil {
		change := b[n:]
		size := sizeOfChange(change)
		if size > uint64(len(change)) {
			break
		}
		err = d.Table.loadChange(change[:size], at)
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

func (t *Table) loadChange(change []byte, at moment) error {
	kind, b := change[0], change[1:]
	if kind == kindLockout {
		return t.durable.lockouts.load(b, at.table)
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
	a := savedAlgorithms[number]
	insert := func() *slot {
		t.keys.Add(1)
		sl := t.insertLocked(s, key, t.group(digest{hi: binary.BigEndian.Uint64(b[1:])}))
		sl.group |= flagSaved
		return sl
	}
	if kind == kindValue { // until it is next charged, it counts as pinned, since the table cannot read it
		if until > at.table {
			s.setValue(insert(), &record{expiry(until), bytes.Clone(value), a})
		}
		return nil
	}

	e, err := entry.Decode(a, value)
	if err != nil {
		return errBadChange
	}
	if !entry.IsCalendar(a) { // the system's clock may have been set back, and the key must not wait for it
		t.clock.advance(e.LastCharged() - at.now)
	}
	if now := at.of(a); until > now || e.Life(a, now) > 0 {
		rule := uint16(spilled)
		if fitsInSlot(&e, now) {
			rule = t.ruleNumber(a, e.Quota)
		}
		s.setEntry(insert(), &e, a, rule)
	}
	return nil
}
