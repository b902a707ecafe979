package remote

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// A record is a key's stored value, decoded so that calls can be applied to it.
type record struct {
	ns  *backend.Namespace
	now int64 // by the clock that the storage's users share

	entry backend.Entry

	// For a Cloner, in place of entry: its clone, and what that was read from.
	clone   storableClone
	state   []byte
	expires int64

	changed bool // for a Cloner, by any call to Allow
	probed  bool
}

// An update is what some calls make of a key's value.
type update struct {
	value    []byte // nil if there is nothing to write
	life     time.Duration
	optional bool // it changes no decision, so a racing write will do as well
}

func (r *record) decode(ns *backend.Namespace, value []byte, now int64) (err error) {
	*r = record{ns: ns, now: now}
	if ns.Cloner == nil {
		r.entry, err = backend.Decode(ns.Algorithm, value)
		return err
	}
	if r.state, r.expires, err = backend.DecodeClone(value); err != nil {
		return err
	}
	if r.clone, err = newStorableClone(ns); err != nil || now >= r.expires {
		return err
	}
	if err := r.clone.UnmarshalBinary(bytes.Clone(r.state)); err != nil {
		return fmt.Errorf("%w: UnmarshalBinary of %T: %w", backend.ErrCorrupt, r.clone, err)
	}
	return nil
}

// apply reports whether the call has changed the record.
func (r *record) apply(c *Call, out *backend.Outcome) (changed bool) {
	probe := c.IsProbe()
	if r.clone == nil {
		changed = r.entry.Apply(c.remote.ns.Algorithm, &c.Op, min(r.now, cmp.Or(c.AsOf, r.now)), out)
	} else {
		*out, changed = backend.Outcome{Allowed: !probe && r.clone.Allow()}, !probe
	}
	r.changed, r.probed = r.changed || changed, r.probed || probe
	return changed
}

func (r *record) encode() (update, error) {
	switch {
	case !r.changed && !r.probed:
		return update{}, nil
	case r.clone == nil:
		return update{r.entry.Encode(), r.entry.SharedLife(r.ns.Algorithm, r.now), !r.changed}, nil
	case !r.changed:
		return update{backend.EncodeClone(r.state, r.expires), time.Duration(max(r.expires-r.now, 0)), true}, nil
	}
	state, err := r.clone.MarshalBinary()
	if err != nil { // no outage, so the failure policy must not admit anybody
		return update{}, fmt.Errorf("ratelimiter: %w: MarshalBinary of %T: %w", errors.ErrUnsupported, r.clone, err)
	}
	idle := r.ns.Cloner.Idle
	return update{backend.EncodeClone(state, backend.SaturatingAdd(r.now, idle)), idle, r.now < r.expires && bytes.Equal(r.state, state)}, nil
}

// remember gives the record's state away to the call's limiter. readAt is when it was read, by [backend.Now].
func (r *record) remember(c *Call, readAt int64) {
	switch {
	case r.clone == nil:
		r.entry.Source.ReadAt = r.now
		c.Remember(&r.entry, readAt)
	case r.changed:
		c.remote.cache.RememberClone(c.Op.Key, r.clone, c.remote.clock.now())
	}
}
