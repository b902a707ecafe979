package accesslog

import (
	"math"
	"strconv"
	"strings"
	"time"
)

const unknownDuration time.Duration = -1

// cutByte is strings.Cut without its cost of choosing a way to search, which shows on fields this short.
func cutByte(s string, separator byte) (before, after string, found bool) {
	if i := strings.IndexByte(s, separator); i >= 0 {
		return s[:i], s[i+1:], true
	}
	return s, "", false
}

// cutField takes a word, or text in quotes, from the start of s. It fails if the quotes are not closed.
func cutField(s string) (field, rest string, ok bool) {
	if !strings.HasPrefix(s, `"`) {
		field, rest, _ = cutByte(s, ' ')
		return field, rest, s != ""
	}
	for end := 1; ; end++ {
		i := strings.IndexByte(s[end:], '"')
		if i < 0 {
			return "", "", false
		}
		end += i
		field, rest = s[1:end], s[end+1:]
		if !endsInEscape(field) && (rest == "" || rest[0] == ' ') {
			return field, strings.TrimPrefix(rest, " "), true
		}
	}
}

// splitFields fills fields from the start of s, and reports whether there were enough.
func splitFields(s string, fields []string) (ok bool) {
	for i := range fields {
		if fields[i], s, ok = cutField(s); !ok {
			return false
		}
	}
	return true
}

// cutRequestLine splits `GET / HTTP/1.1" 200 rest`. Not every server escapes the quotes
// in a URL, so the closing one is the first that a status follows.
func cutRequestLine(s string) (requestLine string, status int, rest string, ok bool) {
	for end := 0; ; end++ {
		i := strings.IndexByte(s[end:], '"')
		if i < 0 {
			return "", 0, "", false
		}
		end += i
		requestLine = s[:end]
		if strings.HasSuffix(requestLine, "] ") { // another line begins, so this one was cut short
			return "", 0, "", false
		}
		if after, spaced := strings.CutPrefix(s[end+1:], " "); spaced && !endsInEscape(requestLine) {
			word, rest, _ := cutByte(after, ' ')
			if status, ok = parseStatus(word); ok {
				return requestLine, status, rest, true
			}
		}
	}
}

func endsInEscape(s string) (odd bool) {
	for i := len(s) - 1; i >= 0 && s[i] == '\\'; i-- {
		odd = !odd
	}
	return odd
}

// unescape undoes nginx's \x22 and Apache's \" and \n. Any other backslash stands for itself.
func unescape(s string) string {
	if strings.IndexByte(s, '\\') < 0 {
		return s
	}
	var plain strings.Builder
	plain.Grow(len(s))
	for s != "" {
		char, rest := s[0], s[1:]
		if char == '\\' && rest != "" && strings.IndexByte(`x"\bnrtv`, rest[0]) >= 0 {
			if value, _, tail, err := strconv.UnquoteChar(s, '"'); err == nil {
				char, rest = byte(value), tail
			}
		}
		plain.WriteByte(char)
		s = rest
	}
	return plain.String()
}

func parseStatus(s string) (status int, ok bool) {
	if len(s) > 3 || !isDigits(s) {
		return 0, s == "-"
	}
	status, _ = strconv.Atoi(s)
	return status, true
}

func parseDuration(number string, unit time.Duration) time.Duration {
	const longest = 365 * 24 * time.Hour
	count, err := strconv.ParseFloat(number, 64)
	if nanoseconds := count * float64(unit); err == nil && nanoseconds >= 0 && nanoseconds <= float64(longest) {
		return time.Duration(math.Round(nanoseconds))
	}
	return unknownDuration
}

// withoutPort is for an address that is known to have one: AWS puts no brackets around IPv6.
func withoutPort(address string) string {
	host, _, _ := strings.CutLast(address, ":")
	return withoutDash(strings.Trim(host, "[]"))
}

func withoutDash(field string) string {
	if field == "-" {
		return ""
	}
	return field
}

func isDigits(s string) bool {
	for i := range len(s) {
		if s[i] < '0' || s[i] > '9' {
			return false
		}
	}
	return s != ""
}

// isName reports whether s could be a method, a scheme, a host name or an IPv4 address.
func isName(s string) bool {
	for i := range len(s) {
		switch c := s[i]; {
		case '0' <= c && c <= '9', 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z', c == '-', c == '_', c == '.':
		default:
			return false
		}
	}
	return s != ""
}
