package httplimit

import (
	"context"
	"maps"
	"net/http"

	"github.com/ratelimiter/ratelimiter/internal/web"
)

// Backends differ on which value of a repeated header or field counts, so a request is charged under each. A key
// function returns only one. So if anything is repeated, the function is asked again with a repeat in the
// request's context, in which ours note what they have met. That works through any function of the user's around one of ours.

// A repeat is a header or a field of the body that a key depends on, and that has several values.
type repeat struct {
	values []string
	with   func(r *http.Request, value string) *http.Request // returns a copy that has only that one
	err    error
}

type repeatKey struct{}

func noteRepeat(r *http.Request, found repeat) {
	if noted, ok := r.Context().Value(repeatKey{}).(*repeat); ok && noted.err == nil && (found.values != nil || found.err != nil) {
		*noted = found
	}
}

// allKeys is a [requestlimit.Limit.AllKeys].
func allKeys(r *http.Request, key KeyFunc) (map[string]*http.Request, error) {
	if !web.BodyIsUnclear(r) && !hasRepeatedHeader(r.Header) {
		return nil, nil
	}
	return web.AllKeys(r, func(reading *http.Request) (_ string, copies []*http.Request, _ error) {
		noted := new(repeat)
		asked := reading.WithContext(context.WithValue(reading.Context(), repeatKey{}, noted))
		shareBody(asked, r)
		found := key(asked)
		shareBody(r, asked)
		for _, value := range noted.values {
			copies = append(copies, noted.with(reading, value))
		}
		return found, copies, noted.err
	})
}

// shareBody is for a key function that reads the body, and leaves what it has read in its own copy of the request.
func shareBody(to, from *http.Request) {
	to.Body, to.Form, to.PostForm, to.MultipartForm = from.Body, from.Form, from.PostForm, from.MultipartForm
}

func hasRepeatedHeader(h http.Header) bool {
	for _, lines := range h {
		if len(lines) > 1 {
			return true
		}
	}
	return false
}

// headerLine returns the first line of a header, given its canonical name.
func headerLine(r *http.Request, name string) string {
	lines := r.Header[name]
	if len(lines) == 0 {
		return ""
	}
	if len(lines) > 1 {
		noteRepeat(r, repeat{values: web.Distinct(lines), with: func(r *http.Request, line string) *http.Request {
			r = new(*r)
			r.Header = maps.Clone(r.Header)
			r.Header[name] = []string{line}
			return r
		}})
	}
	return lines[0]
}

// A chosenField is the key, in a copy's context, of the one value that it has for a field of the body.
type chosenField string

// bodyValue returns the first value of a field of the body.
func bodyValue(r *http.Request, name string) string {
	if web.BodyIsUnclear(r) {
		if value, ok := r.Context().Value(chosenField(name)).(string); ok {
			return value
		}
	}
	values, err := web.BodyValues(r, name)
	if len(values) > 1 || err != nil {
		noteRepeat(r, repeat{values: values, err: err, with: func(r *http.Request, value string) *http.Request {
			return r.WithContext(context.WithValue(r.Context(), chosenField(name), value))
		}})
	}
	if len(values) == 0 {
		return ""
	}
	return values[0]
}
