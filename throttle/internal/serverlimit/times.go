package serverlimit

import (
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	// Only its size tells a delay in seconds from a Unix time, and that from one in milliseconds.
	firstUnixSeconds = 1e8
	firstUnixMillis  = 1e11
	lastUnixMillis   = 1e14

	// maxDelay keeps sums of times from overflowing.
	maxDelay = firstUnixSeconds * time.Second
)

// A serverTime is a time as a server wrote it. The zero serverTime is none.
type serverTime struct {
	delay     time.Duration // from the response, if date is zero
	date      time.Time     // by the server's clock
	precision time.Duration // by how much it may have been rounded up
	unix      bool          // date was written as a number
}

func (m serverTime) given() bool { return m.precision != 0 }

// parseServerTime reads seconds, a duration such as 6m0s, a Unix time in seconds or milliseconds, or a date.
func parseServerTime(text string) serverTime {
	text = strings.TrimSpace(text)
	precision := time.Second
	if strings.Contains(text, ".") {
		precision = time.Millisecond
	}
	if n, ok := parseNumber(text); ok {
		switch {
		case n < firstUnixSeconds:
			return serverTime{delay: seconds(n), precision: precision}
		case n < firstUnixMillis:
			return serverTime{date: time.UnixMicro(int64(n * 1e6)), precision: precision, unix: true}
		case n < lastUnixMillis:
			return serverTime{date: time.UnixMicro(int64(n * 1e3)), precision: time.Millisecond, unix: true}
		}
		return serverTime{delay: maxDelay, precision: precision}
	}
	if text == "" {
		return serverTime{}
	}
	if strings.Contains(text, ":") {
		if date := parseDate(text); !date.IsZero() {
			return serverTime{date: date, precision: precision}
		}
	} else if d, err := time.ParseDuration(text); err == nil && d >= 0 {
		return serverTime{delay: min(d, maxDelay), precision: time.Millisecond}
	}
	return serverTime{}
}

// parseDate returns the zero time for what is not a date.
func parseDate(text string) time.Time {
	if text == "" {
		return time.Time{}
	}
	if isDigit(text[0]) {
		date, _ := time.Parse(time.RFC3339, text)
		return date
	}
	date, err := http.ParseTime(text)
	if err != nil {
		date, _ = time.Parse(time.RFC1123Z, text)
	}
	return date
}

// parseNumber reads digits with at most one point. ParseFloat alone would also take NaN, signs and hexadecimal.
func parseNumber(text string) (n float64, ok bool) {
	digits, points, whole := 0, 0, uint64(0)
	for _, c := range []byte(text) {
		switch {
		case isDigit(c):
			whole = min(whole*10+uint64(c-'0'), maxNumber)
			digits++
		case c == '.':
			points++
		default:
			return 0, false
		}
	}
	if digits == 0 || points > 1 {
		return 0, false
	}
	if n = float64(whole); points == 1 {
		n, _ = strconv.ParseFloat(text, 64) // too many digits give infinity
	}
	return min(n, maxNumber), true
}

// maxNumber is one whose neighbours a float64 still tells apart.
const maxNumber = 1e15

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func seconds(n float64) time.Duration {
	return time.Duration(max(min(n, firstUnixSeconds), 0) * float64(time.Second))
}
