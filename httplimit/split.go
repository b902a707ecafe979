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
	if noted, ok := r.Context().Value(repeatKey{}).(*repeat); ok && noted.err == nil {
		*noted = found
	}
}

// split is a [requestlimit.Limit.Split].
func split(r *http.Request, key KeyFunc) (copies []*http.Request, err error) {
	if !web.BodyIsUnclear(r) && !hasRepeatedHeader(r.Header) {
		return nil, nil
	}
	noted := new(repeat)
	key(r.WithContext(context.WithValue(r.Context(), repeatKey{}, noted)))
	for _, value := range noted.values {
		copies = append(copies, noted.with(r, value))
	}
	return copies, noted.err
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
