package arithmetic

import (
	"math"
	"time"
)

// SaturatingAdd returns a+b for a b that is not negative, or the largest value.
func SaturatingAdd[A, B int64 | time.Duration](a A, b B) A {
	if a > math.MaxInt64-A(b) {
		return math.MaxInt64
	}
	return a + A(b)
}
