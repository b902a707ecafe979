package httplimit

import (
	"errors"
	"fmt"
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
	for name, values := range o.HeaderValues {
		filters = append(filters, otherValues(headerName(name), values))
	}
	if users := o.BasicAuthUsers; users != nil {
		filters = append(filters, func(r *http.Request) bool { return !users.Contains(BasicAuthUser(r)) })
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
	return func(r *http.Request) bool {
		method := Method(r)
		return !methods.Contains(method) && !methods.containsFunc(func(m string) bool { return web.Method(m) == method })
	}
}

// otherValues looks at every line of the header, or a decoy could hide a listed value.
func otherValues(name string, values *List) filter {
	if values == nil {
		check(fmt.Errorf("HeaderValues[%q] must not be nil", name))
	}
	if name == "Host" { // which net/http moves out of the header
		return func(r *http.Request) bool { return !values.Contains(Host(r)) && !values.Contains(r.Host) }
	}
	return func(r *http.Request) bool { return !slices.ContainsFunc(r.Header[name], values.Contains) }
}
