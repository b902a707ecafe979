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
	if len(o.HeaderValues) > 0 {
		filters = append(filters, otherValues(o.HeaderValues))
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

func otherValues(lists map[string]*List) filter {
	type watch struct {
		name   string
		values *List
	}
	var watches []watch
	for name, values := range lists {
		if values == nil {
			check(fmt.Errorf("HeaderValues[%q] must not be nil", name))
		}
		watches = append(watches, watch{headerName(name), values})
	}
	return func(r *http.Request) bool {
		return !slices.ContainsFunc(watches, func(w watch) bool {
			if w.name == "Host" { // which net/http moves out of the header
				return w.values.Contains(Host(r)) || w.values.Contains(r.Host)
			}
			// Every line, or a decoy could hide a listed value.
			return slices.ContainsFunc(r.Header[w.name], w.values.Contains)
		})
	}
}
