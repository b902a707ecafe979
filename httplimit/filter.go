package httplimit

import (
	"errors"
	"net/http"
	"slices"

	"github.com/ratelimiter/ratelimiter/internal/web"
)

// A filter reports whether a request passes untouched.
type filter = func(*http.Request) bool

// filters has one for each option that narrows the limits, so the rest cost nothing.
func (o *Options) filters(clients *web.Clients) (filters []filter) {
	if o.Methods != nil {
		filters = append(filters, otherMethods(o.Methods))
	}
	if len(o.HeaderValues) > 0 {
		filters = append(filters, otherValues(o.HeaderValues))
	}
	if users := o.BasicAuthUsers; users != nil {
		filters = append(filters, func(r *http.Request) bool {
			return !slices.ContainsFunc(r.Header["Authorization"], func(line string) bool { return users.containsFolded(basicAuthUser(line)) })
		})
	}
	if exempt := slices.Clone(o.Exempt); len(exempt) > 0 {
		filters = append(filters, func(r *http.Request) bool { return clients.Of(r).In(exempt) })
	}
	if o.Skip != nil {
		filters = append(filters, o.Skip)
	}
	return filters
}

func otherMethods(methods *List) filter {
	empty := true
	methods.containsFunc(func(method string) bool {
		check(web.CheckToken("method", method))
		empty = false
		return false
	})
	if empty {
		check(errors.New("an empty list of Methods would limit nothing; leave it nil to limit all"))
	}
	listed := func(method string) bool {
		return methods.Contains(method) || methods.containsFunc(func(m string) bool { return web.Method(m) == method })
	}
	return func(r *http.Request) bool {
		if listed(Method(r)) {
			return false
		}
		asked, couldBeAny := web.AskedMethods(r.Header.Values, r.URL.RawQuery)
		return !couldBeAny && !slices.ContainsFunc(asked, listed)
	}
}

func otherValues(lists map[string]*List) filter {
	type watch struct {
		name   string
		listed func(value string) bool
	}
	var watches []watch
	for name, values := range lists {
		name, listed := headerName(name), func(value string) bool { return value != "" }
		if values != nil {
			listed = func(value string) bool {
				return values.Contains(value) || values.Contains(web.HeaderValue(name, value))
			}
		}
		watches = append(watches, watch{name, listed})
	}
	return func(r *http.Request) bool {
		return !slices.ContainsFunc(watches, func(w watch) bool {
			if w.name == "Host" { // which net/http moves out of the header
				return w.listed(Host(r)) || w.listed(r.Host)
			}
			// Every line, or a decoy could hide a listed value.
			return slices.ContainsFunc(r.Header[w.name], w.listed)
		})
	}
}
