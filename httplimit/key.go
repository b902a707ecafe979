package httplimit

import (
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strconv"
	"strings"

	"github.com/ratelimiter/ratelimiter/internal/web"
)

// A KeyFunc says whose allowance a request spends. If it returns "", the request
// is limited by its client's address, apart from every key that it can return.
//
// A client that can make up keys can make up allowances. So key by a header or a
// user name only once it is verified, or beside a limit by address.
type KeyFunc = func(*http.Request) string

// Global is the same key for every request.
func Global(*http.Request) string { return "global" }

// Path is the request's path. Spellings that differ in case, escapes, dot
// segments, or doubled or trailing slashes are one key.
func Path(r *http.Request) string { return web.Path(r.URL.Path) }

// Method is the request's method. HEAD counts as GET.
func Method(r *http.Request) string { return web.Method(r.Method) }

// Host is the request's host, in lower case and without a port.
func Host(r *http.Request) string { return web.Host(r.Host) }

// BasicAuthUser is the user name that the request claims, unverified. It is in
// lower case, since many backends ignore the case of a name.
func BasicAuthUser(r *http.Request) string {
	return basicAuthUser(headerLine(r, "Authorization"))
}

func basicAuthUser(authorization string) string {
	return web.Fold(strings.TrimSpace(web.BasicUser(authorization)))
}

// Pattern keys by the pattern of mux that matches, such as "GET /users/{id}". If
// mux is nil it is [http.Request.Pattern], which is set only inside a route.
func Pattern(mux *http.ServeMux) KeyFunc {
	if mux == nil {
		return func(r *http.Request) string { return r.Pattern }
	}
	return func(r *http.Request) string {
		_, pattern := mux.Handler(r)
		return pattern
	}
}

// Header keys by the value of a header. In Authorization, "bearer t" is "Bearer t".
//
// Backends differ on which of several lines counts, so the middleware charges the key of each, and
// refuses a request with more than 16 with a 400. Header panics if name cannot be a header's.
func Header(name string) KeyFunc {
	name = headerName(name)
	if name == "Host" {
		return Host
	}
	return func(r *http.Request) string { return web.HeaderValue(name, headerLine(r, name)) }
}

// BodyField keys by a field of a JSON or form body, such as the account in a login. The value is in
// lower case, without spaces around it. The handler can still read the whole body, from the same request.
//
// The middleware charges every value that a handler might read for the field: under any letter case of
// its name, whatever the Content-Type claims, and in the query too. It refuses a body in which one could
// hide: one over 64 KB (413), compressed, in UTF-16 or of a type such as XML (415), or malformed (400).
// In JSON the field must be a member of the outermost object. BodyField panics if name is empty.
func BodyField(name string) KeyFunc {
	if name == "" {
		check(errors.New("BodyField needs the name of a field"))
	}
	return func(r *http.Request) string { return web.Fold(strings.TrimSpace(bodyValue(r, name))) }
}

func headerName(name string) string {
	check(web.CheckToken("header name", name))
	return http.CanonicalHeaderKey(name)
}

// ContextValue keys by what earlier middleware put in the request's context under
// key: a string, an integer or a [fmt.Stringer]. Anything else is no key, since a
// pointer or a struct may differ between the requests of one user.
func ContextValue(key any) KeyFunc {
	return func(r *http.Request) string {
		value := r.Context().Value(key)
		switch v := reflect.ValueOf(value); {
		case v.Kind() == reflect.String:
			return v.String()
		case v.CanInt():
			return strconv.FormatInt(v.Int(), 10)
		case v.CanUint():
			return strconv.FormatUint(v.Uint(), 10)
		case v.Kind() == reflect.Pointer && v.IsNil():
			return ""
		}
		if id, ok := value.(fmt.Stringer); ok {
			return id.String()
		}
		return ""
	}
}

// Combine keys by all of keys together, as [Join] writes them. A request that
// lacks one of them has no key.
func Combine(keys ...KeyFunc) KeyFunc {
	combined, err := web.Combine(keys)
	check(err)
	return combined
}

// Join makes one key of several parts. Different lists never give the same key.
func Join(parts ...string) string { return web.Join(parts...) }
