// Package tolerance has the arithmetic and the spelling of a tolerance, for the limiter and for its files.
package tolerance

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Max is the largest share of a capacity that a process may admit by itself.
const Max = 0.5

// Share is that part of a capacity, rounded down.
func Share(tolerance float64, capacity int64) int64 {
	return int64(tolerance * float64(capacity) * (1 + 1e-15)) // or 29% of 100 would come to 28
}

// Parse reads a percentage, so "1%" is 0.01. Its errors read on from the
// name of a field, which the caller adds.
func Parse(text string) (float64, error) {
	number, hasSign := strings.CutSuffix(strings.TrimSpace(text), "%")
	percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	switch {
	case err != nil || math.IsNaN(percent):
		return 0, fmt.Errorf(`must be a percentage such as "1%%" or "0.5%%", but %.40q is not a number`, number)
	case !hasSign:
		return 0, fmt.Errorf(`needs a %% sign, since a bare %.40s is ambiguous: write "1%%" for one part in a hundred`, number)
	case percent < 0:
		return 0, fmt.Errorf(`must not be negative, got %.40q; "0%%" is exact`, text)
	case percent > 100*Max:
		return 0, fmt.Errorf(`must be at most "%v%%", got %.40q`, 100*Max, text)
	}
	return math.Abs(percent) / 100, nil // "-0%" would print with its sign
}
