package web

import (
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Path gives all spellings of a decoded path, such as URL.Path, one form: rooted,
// in lower case, without dot segments or doubled or trailing slashes. It does not
// allocate for a path already in that form.
func Path(decoded string) string {
	if !strings.HasPrefix(decoded, "/") {
		decoded = "/" + decoded
	}
	return path.Clean(strings.ToLower(decoded))
}

// Unescape leaves a bad escape as it is, where [url.PathUnescape] would give up
// and so let one stray % hide all the others.
func Unescape(s string) string {
	if !strings.Contains(s, "%") {
		return s
	}
	out := make([]byte, 0, len(s))
	for i := 0; i < len(s); i++ {
		c := s[i]
		if c == '%' && i+2 < len(s) {
			if n, err := strconv.ParseUint(s[i+1:i+3], 16, 8); err == nil {
				c, i = byte(n), i+2
			}
		}
		out = append(out, c)
	}
	return string(out)
}

// Host gives all spellings of a host one form: in lower case, without a port,
// brackets or a final dot.
func Host(host string) string {
	return strings.ToLower(strings.TrimSuffix((&url.URL{Host: host}).Hostname(), "."))
}

// Method returns a method in upper case, and HEAD as GET, whose handler it runs.
func Method(method string) string {
	method = strings.ToUpper(method)
	if method == http.MethodHead || method == "" {
		return http.MethodGet
	}
	return method
}

// Fold gives one form to the texts that differ only in letter case.
func Fold(s string) string {
	if strings.ContainsFunc(s, func(c rune) bool { return c >= utf8.RuneSelf }) {
		s = strings.ToUpper(s) // some letters have two lower-case forms
	}
	return strings.ToLower(s)
}

// CheckToken says so if s cannot be a method or a header's name, and so would never match.
func CheckToken(what, s string) error {
	if s == "" || strings.ContainsFunc(s, func(c rune) bool { return c <= ' ' || c > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, c) }) {
		return fmt.Errorf("%q is not a valid %s", s, what)
	}
	return nil
}
