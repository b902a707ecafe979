package algorithms

import (
	"math"
	"math/bits"
	"time"
)

// wide is an unsigned 128-bit integer: room for any count times any duration.
type wide struct{ hi, lo uint64 }

func mul(a, b int64) wide {
	hi, lo := bits.Mul64(uint64(a), uint64(b))
	return wide{hi, lo}
}

func (a wide) isZero() bool { return a.hi|a.lo == 0 }

func (a wide) plus(b wide) wide {
	lo, carry := bits.Add64(a.lo, b.lo, 0)
	hi, _ := bits.Add64(a.hi, b.hi, carry)
	return wide{hi, lo}
}

// minus stops at zero.
func (a wide) minus(b wide) wide {
	lo, borrow := bits.Sub64(a.lo, b.lo, 0)
	hi, borrow := bits.Sub64(a.hi, b.hi, borrow)
	if borrow != 0 {
		return wide{}
	}
	return wide{hi, lo}
}

// div rounds down. A quotient too large for an int64, as when d is 0, gives
// the largest one.
func (a wide) div(d int64) int64 {
	if a.hi >= uint64(d) {
		return math.MaxInt64
	}
	q, _ := bits.Div64(a.hi, a.lo, uint64(d))
	return int64(min(q, math.MaxInt64))
}

// divUp is div rounding up. Zero stays zero even when d is 0.
func (a wide) divUp(d int64) int64 {
	if a.hi >= uint64(d) {
		return int64(min(a.hi|a.lo, 1)) * math.MaxInt64
	}
	q, rest := bits.Div64(a.hi, a.lo, uint64(d))
	return int64(min(min(q, math.MaxInt64)+min(rest, 1), math.MaxInt64))
}

// add returns a+b, kept between 0 and the largest int64. a is not negative.
func add[T int64 | time.Duration](a, b T) T {
	if b > math.MaxInt64-a {
		return math.MaxInt64
	}
	return max(a+b, 0)
}
