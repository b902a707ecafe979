package web

import (
	"encoding/base64"
	"net/textproto"
	"slices"
	"strings"

	"github.com/ratelimiter/ratelimiter/requestlimit"
)

// Backends differ on which of a repeated value counts, and on what separates values. So
// these functions return every value that one might read, and a request is charged under each.

// MaxValues is how many values are worth finding. A request with more is refused.
const MaxValues = requestlimit.MaxKeys

// AppendNew appends a value that is neither empty nor in values. It stops at one over [MaxValues].
func AppendNew(values []string, value string) []string {
	if value == "" || len(values) > MaxValues || slices.Contains(values, value) {
		return values
	}
	return append(values, value)
}

// Distinct returns the values that are not empty, each once. It stops at one over [MaxValues].
func Distinct(values []string) (distinct []string) {
	for _, value := range values {
		distinct = AppendNew(distinct, value)
	}
	return distinct
}

// AppendQueryValues appends the decoded values of a parameter of a raw query.
func AppendQueryValues(values []string, query, name string) []string {
	return appendFormValues(values, query, func(key string) bool { return strings.EqualFold(strings.TrimSpace(key), name) })
}

func appendFormValues(values []string, form string, matches func(key string) bool) []string {
	unescape := func(s string) string { return Unescape(strings.ReplaceAll(s, "+", " ")) }
	add := func(field string) {
		if key, value, _ := strings.Cut(field, "="); matches(unescape(key)) {
			values = AppendNew(values, unescape(value))
		}
	}
	if before, _, found := strings.Cut(form, "#"); found {
		values = appendFormValues(values, before, matches)
	}
	for field := range strings.SplitSeq(form, "&") {
		add(field)
		if strings.Contains(field, ";") {
			for part := range strings.SplitSeq(field, ";") {
				add(part)
			}
		}
	}
	return values
}

// AppendCookieValues appends the values of a cookie, as they were sent.
func AppendCookieValues(values, lines []string, name string) []string {
	for _, line := range lines {
		for pair := range strings.SplitSeq(line, ";") {
			if key, value, _ := strings.Cut(pair, "="); strings.EqualFold(Unescape(strings.TrimSpace(key)), name) {
				values = AppendNew(values, value)
			}
		}
	}
	return values
}

// Cookie gives one form to a cookie's value, with or without quotes and escapes.
func Cookie(value string) string {
	return Unescape(strings.Trim(strings.TrimSpace(value), `"`))
}

func splitCredentials(authorization string) (scheme, credentials string) {
	i := strings.IndexAny(authorization, " \t")
	if i < 0 {
		return "", authorization
	}
	scheme, credentials = authorization[:i], strings.TrimSpace(authorization[i:])
	if end := strings.IndexAny(credentials, " \t"); end > 0 && strings.EqualFold(scheme, "Bearer") {
		credentials = credentials[:end] // many backends take the second word, whatever follows it
	}
	return scheme, credentials
}

// HeaderValue gives one form to the spellings of a header's value that mean the same. For
// credentials that is as in "Bearer t": the scheme's case and the space after it mean nothing.
func HeaderValue(canonicalName, value string) string {
	if canonicalName != "Authorization" && canonicalName != "Proxy-Authorization" {
		return value
	}
	scheme, credentials := splitCredentials(value)
	canonical := textproto.CanonicalMIMEHeaderKey(scheme)
	if scheme == "" || canonical == scheme && value[len(scheme)] == ' ' && len(value) == len(scheme)+1+len(credentials) {
		return value
	}
	return canonical + " " + credentials
}

// BearerToken returns "" unless authorization has one.
func BearerToken(authorization string) string {
	if scheme, token := splitCredentials(authorization); strings.EqualFold(scheme, "Bearer") {
		return token
	}
	return ""
}

// BasicUser returns the user name in authorization, or "". Like many backends, and unlike
// net/http, it takes either alphabet of base64 and skips padding and whatever else is in it.
func BasicUser(authorization string) string {
	scheme, credentials := splitCredentials(authorization)
	if !strings.EqualFold(scheme, "Basic") {
		return ""
	}
	decoded, _ := base64.RawStdEncoding.DecodeString(strings.Map(base64Digit, credentials)) // what precedes an error counts
	if user, _, found := strings.Cut(string(decoded), ":"); found {
		return user
	}
	return ""
}

func base64Digit(c rune) rune {
	switch {
	case c == '-':
		return '+'
	case c == '_':
		return '/'
	case c == '+', c == '/', '0' <= c && c <= '9', 'A' <= c && c <= 'Z', 'a' <= c && c <= 'z':
		return c
	}
	return -1
}

// A Lines function returns the lines of a request's header, given its canonical name.
type Lines func(name string) []string

// AskedMethods returns the methods that a request asks to be served as, in place of its
// own. If it asks for too many to list, it could be served as any.
func AskedMethods(lines Lines, query string) (methods []string, couldBeAny bool) {
	var asked []string
	if query != "" {
		asked = AppendQueryValues(nil, query, "_method")
	}
	for _, name := range [...]string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override"} {
		asked = append(asked, lines(name)...)
	}
	for _, line := range asked {
		for method := range strings.SplitSeq(line, ",") {
			method = strings.TrimSpace(method)
			if method != "" {
				methods = AppendNew(methods, Method(method))
			}
		}
	}
	return methods, len(asked) > MaxValues || len(methods) > MaxValues
}

// IsPreflight reports whether an OPTIONS request without a body is a browser's question before
// a cross-origin call. One that could do the call's work is not, or that would have a second allowance.
func IsPreflight(lines Lines, query string) bool {
	if len(lines("Origin")) == 0 || len(lines("Access-Control-Request-Method")) == 0 || len(lines("Authorization"))+len(lines("Cookie")) > 0 {
		return false
	}
	asked, couldBeAny := AskedMethods(lines, query)
	return asked == nil && !couldBeAny
}

// AllKeys returns the key of each way to read a request. read returns a request's key, or else
// a copy of it for each value of something that the key depends on and that is repeated.
func AllKeys[Request any](r Request, read func(Request) (key string, copies []Request, err error)) (map[string]Request, error) {
	const mostReads = 8 * MaxValues // enough for the keys, and for the steps that lead to them
	all, unread := map[string]Request{}, []Request{r}
	for i := 0; i < len(unread); i++ {
		key, copies, err := read(unread[i])
		switch {
		case err != nil:
			return nil, err
		case len(copies) > MaxValues || len(unread) > mostReads:
			return nil, requestlimit.ErrAmbiguous
		case len(copies) == 0:
			all[key] = unread[i]
		}
		unread = append(unread, copies...)
	}
	return all, nil
}
