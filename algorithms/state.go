package algorithms

import (
	"encoding/binary"
	"errors"
	"math"
)

// State is all that is remembered about one key. A new key has the zero State.
type State struct {
	At   int64 // when the state last changed, in Unix nanoseconds; set for you
	Used int64 // the algorithm's own; by custom, how much was spent
	Aux  int64 // the algorithm's own

	log *hitLog
}

// Clone returns a State that can be charged without changing s. Assignment is
// enough for all but a sliding log.
func (s State) Clone() State {
	if s.log != nil {
		kept := s.log.kept()
		s.log = &hitLog{hits: append(make([]hit, 0, len(kept)+4), kept...), dropped: s.log.dropped}
	}
	return s
}

var errMalformed = errors.New("malformed algorithm state")

// AppendBinary appends s to b as varints: At, Used, Aux, then each hit of a
// sliding log as its distance from the one before and its cost. It never fails.
func (s State) AppendBinary(b []byte) ([]byte, error) {
	b = binary.AppendVarint(b, s.At)
	b = binary.AppendVarint(b, s.Used)
	b = binary.AppendVarint(b, s.Aux)
	if s.log != nil {
		previous := hit{total: s.log.dropped}
		for _, h := range s.log.kept() {
			b = binary.AppendVarint(b, h.at-previous.at)
			b = binary.AppendVarint(b, h.total-previous.total)
			previous = h
		}
	}
	return b, nil
}

// UnmarshalBinary reads what [State.AppendBinary] wrote.
func (s *State) UnmarshalBinary(b []byte) error {
	valid := true
	next := func() int64 {
		v, n := binary.Varint(b)
		valid = valid && n > 0
		b = b[max(n, 0):]
		return v
	}
	*s = State{At: next(), Used: next(), Aux: next()}
	if len(b) > 0 {
		s.log = &hitLog{hits: make([]hit, 0, len(b)/4+1)}
	}
	for h := (hit{}); valid && len(b) > 0; {
		gap, cost := next(), next()
		valid = valid && gap > 0 && gap <= math.MaxInt64-h.at && cost > 0 && cost <= math.MaxInt64-h.total
		h = hit{h.at + gap, h.total + cost}
		s.log.hits = append(s.log.hits, h)
	}
	if !valid || s.At < 0 {
		return errMalformed
	}
	return nil
}
