package remote

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ratelimiter/ratelimiter/internal/backend"
	"github.com/ratelimiter/ratelimiter/storage"
)

// decisions are what the calls of one transaction make of the records that it has locked.
type decisions struct {
	keys    []string // sorted and distinct
	rows    []row    // in parallel with keys
	members []member
	groups  [][]member // parts of members
	writes  []storage.Write
	now     int64
}

// A row is a locked key.
type row struct {
	record        // its ns is nil until a call needs it
	read, written []byte
	unreadable    error // why read could not be decoded
	reset         bool

	// broken is how the user's code failed on this key. Only a Reset is then applied to it.
	broken error

	rememberedBy []*remote
}

// A member is a call and its answer.
type member struct {
	call *Call
	row  *row
	out  backend.Outcome
	err  error

	dropped bool // it was over before the records were read
	changed bool // its row
}

func newDecisions(groups []*group) *decisions {
	d := &decisions{keys: make([]string, 0, len(groups)), groups: make([][]member, len(groups))}
	for _, g := range groups {
		for _, c := range g.calls {
			d.keys = append(d.keys, c.Key)
		}
	}
	d.members = make([]member, 0, len(d.keys))
	slices.Sort(d.keys)
	d.keys = slices.Compact(d.keys)
	d.rows = make([]row, len(d.keys))
	for i, g := range groups {
		first := len(d.members)
		for _, c := range g.calls {
			at, _ := slices.BinarySearch(d.keys, c.Key)
			d.members = append(d.members, member{call: c, row: &d.rows[at]})
		}
		d.groups[i] = d.members[first:]
	}
	return d
}

// decide may be called again, if the storage did not make the writes that it returned.
func (d *decisions) decide(now int64, values [][]byte) []storage.Write {
	d.now = now
	for i := range d.members {
		m := &d.members[i]
		if m.changed {
			m.call.NotWritten()
		}
		m.dropped = !m.call.BeginWrite()
	}
	// A key can break after groups have counted on it, so all are decided again without it.
	for !d.try(values) {
		d.writes = nil
	}
	for i := range d.members {
		if m := &d.members[i]; !m.changed {
			m.call.NotWritten()
		}
	}
	return d.writes
}

// try reports false if it has found one more broken row.
func (d *decisions) try(values [][]byte) (ok bool) {
	for i := range d.rows {
		d.rows[i] = row{read: values[i], broken: d.rows[i].broken}
	}
	var current *row // the one that the user's code is working on
	defer func() {
		if p := recover(); p != nil {
			if current.broken != nil { // so this is not the user's code
				panic(p)
			}
			current.broken = fmt.Errorf("%w: its algorithm panicked: %v", backend.ErrCorrupt, p)
		}
	}()
	for _, members := range d.groups {
		d.applyGroup(members, &current)
	}
	d.writes = make([]storage.Write, 0, len(d.rows))
	for i := range d.rows {
		current = &d.rows[i]
		u, err := current.encode()
		if err != nil {
			current.broken = err
			return false
		}
		current.written = u.value
		if u.value != nil || current.reset {
			d.writes = append(d.writes, storage.Write{Key: d.keys[i], Value: u.value, TTL: backend.TTL(u.life)})
		}
	}
	return true
}

func (d *decisions) applyGroup(members []member, current **row) {
	var before []record // nil unless they are takes that go together
	refused := false
	for i := range members {
		m := &members[i]
		*m = member{call: m.call, row: m.row, dropped: m.dropped}
		if m.dropped {
			continue
		}
		*current = m.row
		if m.call.Op.Verb == backend.Reset {
			m.changed = m.row.clear(d.now)
			continue
		}
		m.err = m.row.open(m.call.remote.ns, d.now)
		if len(members) > 1 && m.call.Op.Verb == backend.Take {
			if before == nil {
				before = make([]record, len(members))
			}
			before[i] = m.row.record
			before[i].entry = m.row.entry.Clone()
		}
		if m.err == nil {
			m.changed = m.row.apply(m.call, &m.out)
		}
		refused = refused || !m.out.Allowed
	}
	if !refused || before == nil {
		return
	}
	for i := range slices.Backward(members) { // a key may be among them twice
		if m := &members[i]; !m.dropped {
			m.row.record, m.changed = before[i], false
		}
	}
	for i := range members {
		if m := &members[i]; m.out.Allowed {
			*current = m.row
			peek := m.call.Op
			peek.Verb = backend.Peek
			m.row.entry.Apply(m.call.remote.ns.Algorithm, &peek, d.now, &m.out)
			m.out.Uncharged = true
		}
	}
}

// open decodes the row unless that has been done, and says why it cannot be used.
func (r *row) open(ns *backend.Namespace, now int64) error {
	if r.broken != nil {
		return r.broken
	}
	if r.ns == nil && r.unreadable == nil {
		var value []byte
		if !r.reset {
			value, r.unreadable = backend.SkipTombstone(r.read, now)
		}
		if r.unreadable == nil {
			r.unreadable = r.decode(ns, value, now)
		}
	}
	return r.unreadable
}

// clear leaves a tombstone alone, for the reason that swapper.reset gives.
func (r *row) clear(now int64) (changed bool) {
	if _, err := backend.SkipTombstone(r.read, now); errors.Is(err, backend.ErrDeleting) {
		return false
	}
	r.record, r.unreadable, r.reset = record{}, nil, true
	return true
}

// remember shows each limiter its keys: as they were written, or if that failed as they were read.
func (d *decisions) remember(readAt int64, committed bool) {
	for i := range d.members {
		m := &d.members[i]
		if r := m.row; r.ns != nil && r.unreadable == nil && r.broken == nil && !slices.Contains(r.rememberedBy, m.call.remote) {
			r.show(m.call, readAt, committed)
		}
	}
}

func (r *row) show(c *Call, readAt int64, committed bool) {
	defer func() { _ = recover() }() // the user's code has failed, so this key is not remembered
	r.rememberedBy = append(r.rememberedBy, c.remote)
	if committed && len(r.rememberedBy) == 1 {
		r.remember(c, readAt)
		return
	}
	value := r.read
	if committed && (r.written != nil || r.reset) {
		value = r.written
	}
	var own record // no two limiters may hold the same state
	if own.decode(c.remote.ns, value, r.now) == nil {
		own.changed = committed && r.changed
		own.remember(c, readAt)
	}
}
