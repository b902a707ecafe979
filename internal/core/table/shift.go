package table

import (
	"encoding/binary"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// shifted returns a copy of e whose times are later by offset. The next run starts from the system's
// clock, so without this a key that was charged after a suspend would seem older by that suspend.
func shifted(e *entry.Entry, a algorithms.Algorithm, offset int64) entry.Entry {
	moved := e.Clone()
	moved.BlockedUntil = shiftedTime(e.BlockedUntil, offset)
	for u := range moved.Usages {
		switch a.(type) {
		case algorithms.TokenBucket, algorithms.FixedWindow:
			u.State.Aux = shiftedTime(u.State.Aux, offset)
		case algorithms.SlidingWindowLog:
			u.State = withShiftedLog(u.State, offset)
		}
		u.State.At = shiftedTime(u.State.At, offset)
	}
	return moved
}

// shiftedTime leaves 0 alone, which stands for no time.
func shiftedTime(t, offset int64) int64 {
	switch {
	case t == 0:
		return 0
	case offset < 0:
		return max(t+offset, 1)
	}
	return arithmetic.SaturatingAdd(t, offset)
}

// withShiftedLog goes through the stored form, since the log is private. That has the time of the
// first hit after the state's three numbers, and each later hit as a distance from the one before.
func withShiftedLog(s algorithms.State, offset int64) algorithms.State {
	whole, _ := s.AppendBinary(nil)
	b, _ := algorithms.State{At: s.At, Used: s.Used, Aux: s.Aux}.AppendBinary(nil)
	hits := whole[len(b):]
	first, n := binary.Varint(hits)
	b = append(binary.AppendVarint(b, shiftedTime(first, offset)), hits[n:]...)
	var moved algorithms.State
	if moved.UnmarshalBinary(b) != nil { // the log is empty
		return s
	}
	return moved
}
