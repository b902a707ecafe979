// Package arithmetic has integers that do not overflow, and the spending of tokens,
// which the table's fast path shares with package algorithms.
package arithmetic

import (
	"math"
	"math/bits"
)

// Wide is an unsigned 128-bit integer: room for any count times any duration.
type Wide struct{ hi, lo uint64 }

// Mul multiplies numbers that are not negative.
func Mul(a, b int64) Wide {
	hi, lo := bits.Mul64(uint64(a), uint64(b))
	return Wide{hi, lo}
}

// IsZero reports whether a is 0.
func (a Wide) IsZero() bool { return a.hi|a.lo == 0 }

// Plus must not be given a sum that overflows.
func (a Wide) Plus(b Wide) Wide {
	lo, carry := bits.Add64(a.lo, b.lo, 0)
	hi, _ := bits.Add64(a.hi, b.hi, carry)
	return Wide{hi, lo}
}

// Minus stops at zero.
func (a Wide) Minus(b Wide) Wide {
	lo, borrow := bits.Sub64(a.lo, b.lo, 0)
	hi, borrow := bits.Sub64(a.hi, b.hi, borrow)
	if borrow != 0 {
		return Wide{}
	}
	return Wide{hi, lo}
}

// Div rounds down. A quotient too large for an int64, as when d is 0, gives
// the largest one.
func (a Wide) Div(d int64) int64 {
	if a.hi >= uint64(d) {
		return math.MaxInt64
	}
	q, _ := bits.Div64(a.hi, a.lo, uint64(d))
	return int64(min(q, math.MaxInt64))
}

// DivUp is Div rounding up. Zero stays zero even when d is 0.
func (a Wide) DivUp(d int64) int64 {
	if a.hi >= uint64(d) {
		return int64(min(a.hi|a.lo, 1)) * math.MaxInt64
	}
	q, rest := bits.Div64(a.hi, a.lo, uint64(d))
	return int64(min(min(q, math.MaxInt64)+min(rest, 1), math.MaxInt64))
}
