package rules_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimiter/ratelimiter/rules"
)

func TestToleranceErrorsNameTheCause(t *testing.T) {
	for value, want := range map[string]string{
		`1`:      `needs a % sign, since a bare 1 is ambiguous: write "1%"`,
		`0.01`:   `needs a % sign, since a bare 0.01 is ambiguous: write "1%"`,
		`"5"`:    "needs a % sign",
		`"-1%"`:  "must not be negative",
		`"51%"`:  `must be at most "50%"`,
		`"Inf%"`: `must be at most "50%"`,
		`"NaN%"`: `must be a percentage such as "1%" or "0.5%", but "NaN" is not a number`,
	} {
		field := `"tolerance": ` + value
		for _, text := range []string{"{" + field + "}", routes(hourly + `"route": "/", "limit": 1, ` + field)} {
			_, err := rules.Parse("my.json", []byte(text))
			assert.ErrorContains(t, err, "my.json: line 1: tolerance "+want)
		}
	}
	_, err := rules.Parse("my.json", []byte(routes(`"route": "/", "limit": 1, "algorithm": "InFlight", "tolerance": "1%"`)))
	assert.ErrorContains(t, err, "an InFlight rule asks the storage for every place, so it has no tolerance")
}
