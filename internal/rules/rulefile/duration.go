package rulefile

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
)

type unit struct {
	length time.Duration
	names  []string // the first is the one that is printed
}

var units = []unit{
	{7 * 24 * time.Hour, []string{"week", "weeks", "w"}},
	{24 * time.Hour, []string{"day", "days", "d"}},
	{time.Hour, []string{"hour", "hours", "h", "hr", "hrs"}},
	{time.Minute, []string{"minute", "minutes", "m", "min", "mins"}},
	{time.Second, []string{"second", "seconds", "s", "sec", "secs"}},
	{time.Millisecond, []string{"millisecond", "milliseconds", "ms", "msec", "millis"}},
}

func unitNamed(name string) (time.Duration, error) {
	if name == "M" {
		return 0, errors.New(`"M" could mean minutes or months; write "m" for minutes, or days such as "30d"`)
	}
	for _, u := range units {
		if slices.Contains(u.names, strings.ToLower(name)) {
			return u.length, nil
		}
	}
	return 0, fmt.Errorf(`unknown unit %.40q; use milliseconds, seconds, minutes, hours, days or weeks, or "1 month" or "1 year" in a CalendarWindow`, name)
}

var term = regexp.MustCompile(`^(\d{1,20}(?:\.\d{1,20})?|\.\d{1,20})[\s\p{Zs}]*(\pL*)[\s\p{Zs}]*`)

// ParseDuration reads a positive length of time such as "90s", "1h30m", "1d" or "15 minutes".
func ParseDuration(text string) (time.Duration, error) {
	total := new(big.Rat)
	for rest := strings.TrimSpace(text); rest != ""; {
		m := term.FindStringSubmatch(rest)
		if m == nil {
			return 0, fmt.Errorf(`%.40q is not a length of time; write it like "90s", "1h30m", "1d" or "15 minutes"`, text)
		}
		if m[2] == "" {
			return 0, fmt.Errorf(`%.40q has a number with no unit; write it like "%ss" or "%[2]s minutes"`, text, m[1])
		}
		length, err := unitNamed(m[2])
		if err != nil {
			return 0, err
		}
		n, _ := new(big.Rat).SetString(m[1]) // term admits only decimals
		total.Add(total, n.Mul(n, big.NewRat(int64(length), 1)))
		rest = rest[len(m[0]):]
	}
	nanoseconds, _ := total.Float64()
	if nanoseconds < float64(time.Millisecond) || nanoseconds > float64(maxDuration) {
		return 0, fmt.Errorf("%.40q is out of range; use a length of time from 1ms to 36500d", text)
	}
	return time.Duration(new(big.Int).Quo(total.Num(), total.Denom()).Int64()), nil
}

const maxDuration = 36500 * 24 * time.Hour

var onlyUnit = regexp.MustCompile(`^\pL+$`)

// parseLength is ParseDuration that also takes "minute" and "per minute".
func parseLength(text string) (time.Duration, error) {
	text = withoutPer(text)
	// A plural has more likely lost its number than means one.
	if plural := len(text) > len("ms") && strings.HasSuffix(strings.ToLower(text), "s"); !plural && onlyUnit.MatchString(text) {
		text = "1 " + text
	}
	return ParseDuration(text)
}

func withoutPer(text string) string {
	if word, rest, ok := strings.Cut(text, " "); ok && strings.EqualFold(word, "per") {
		return strings.TrimSpace(rest)
	}
	return text
}

var monthsOrYears = regexp.MustCompile(`(?i)^(\d*)[\s\p{Zs}]*(?:(mo|months?)|y|yrs?|years?)$`)

// parsePeriod is parseLength for a calendar window, which can also have a month or a year.
func parsePeriod(text string) (time.Duration, error) {
	m := monthsOrYears.FindStringSubmatch(withoutPer(text))
	if m == nil {
		return parseLength(text)
	}
	switch count, months := m[1], m[2] != ""; {
	case months && (count == "1" || count == ""):
		return algorithms.Month, nil
	case months && count == "12", !months && (count == "1" || count == ""):
		return algorithms.Year, nil
	}
	return 0, errors.New(`only one day, week, month or year follows the calendar; write "1 month", or a fixed length such as "90d"`)
}

// FormatDuration writes d in the largest unit that divides it.
func FormatDuration(d time.Duration) string {
	switch d {
	case algorithms.Month:
		return "1 month"
	case algorithms.Year:
		return "1 year"
	}
	for _, u := range units {
		if d%u.length == 0 {
			return plural(int64(d/u.length), u.names[0])
		}
	}
	return d.String()
}

func plural(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
