package entry

import (
	"bytes"
	"encoding"
	"errors"
	"fmt"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
)

// A Cloner makes each key's copy of a hand-written limiter.
type Cloner struct {
	Clone func() (Clone, error)
	Idle  time.Duration // how long a clone outlives its last call
}

// A Clone is one key's copy of a hand-written limiter.
type Clone interface{ Allow() bool }

// Cloned is a clone as a storage keeps it. It is replaced, and never changed.
type Cloned struct {
	state   []byte
	expires int64
}

type storableClone interface {
	Clone
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
}

// A marshalledCloner is a Cloner in the place of an algorithm, for a storage that holds only bytes.
type marshalledCloner struct {
	*Cloner
	storage string // its type
}

// Marshalled returns what decides c's entries in a storage, of the named type, that holds only bytes.
func (c *Cloner) Marshalled(storage string) (algorithms.Algorithm, error) {
	m := marshalledCloner{c, storage}
	_, err := m.newClone()
	return m, err
}

func (marshalledCloner) Name() string { return "cloner" }

// Decide knows nothing of a clone's usage. Only Allow can tell, and that spends it.
func (marshalledCloner) Decide(s algorithms.State, _ algorithms.Quota, _ algorithms.Request) (algorithms.State, algorithms.Verdict) {
	return s, algorithms.Verdict{}
}

func (c marshalledCloner) newClone() (storableClone, error) {
	clone, err := c.Clone()
	if err != nil {
		return nil, err
	}
	storable, ok := clone.(storableClone)
	if !ok {
		return nil, fmt.Errorf("ratelimiter: a clone of type %T cannot be kept in a storage of type %s; have it implement encoding.BinaryMarshaler and encoding.BinaryUnmarshaler, or use memory or ristretto", clone, c.storage)
	}
	return storable, nil
}

// apply calls Allow for a take, and allows any other op.
func (c marshalledCloner) apply(e *Entry, op *Op, now int64, out *Outcome) (changed bool) {
	if op.Verb != Take {
		out.Allowed = true
		return false
	}
	clone, err := c.newClone()
	if err != nil {
		out.Err = err
		return false
	}
	if e.Cloned != nil && now < e.Cloned.expires {
		if err := clone.UnmarshalBinary(bytes.Clone(e.Cloned.state)); err != nil {
			out.Err = fmt.Errorf("%w: UnmarshalBinary of %T: %w", ErrCorrupt, clone, err)
			return false
		}
	}
	allowed := clone.Allow()
	state, err := clone.MarshalBinary()
	if err != nil {
		out.Err = fmt.Errorf("ratelimiter: %w: MarshalBinary of %T: %w", errors.ErrUnsupported, clone, err)
		return false
	}
	e.Cloned, out.Allowed = &Cloned{state, arithmetic.SaturatingAdd(now, c.Idle)}, allowed
	return true
}
