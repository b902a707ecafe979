package engine

import (
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
	"github.com/ratelimiter/ratelimiter/internal/web"
	"github.com/ratelimiter/ratelimiter/requestlimit"
)

// keys returns each key, in normal form, that a backend might take the request to have under r, using the
// room in buffer. A request that has none, or whose rule has none, gets the one key "", and so does an error.
func (q *reader) keys(buffer []string, r *rule) (keys []string, err error) {
	parts := r.Key.Parts
	if len(parts) == 1 {
		keys, err = q.appendValues(buffer, r, &parts[0])
	} else {
		keys = []string{""}
		for i := 0; i < len(parts) && err == nil; i++ {
			var values []string
			values, err = q.appendValues(make([]string, 0, 2), r, &parts[i])
			keys = web.JoinEach(keys, values)
		}
	}
	if len(keys) > requestlimit.MaxKeys {
		err = requestlimit.ErrAmbiguous
	}
	switch {
	case err == nil && len(keys) > 0:
		return keys, nil
	case err != nil || q.Caller == "" || parts[0].Source == rulefile.Global:
		return append(buffer, ""), err
	}
	return append(buffer, parts[0].Normalize(q.Caller)), nil
}

func (q *reader) appendValues(values []string, r *rule, part *rulefile.Part) (_ []string, err error) {
	found := make([]string, 0, 2)
	switch part.Source {
	case rulefile.Global:
	case rulefile.Caller:
		if q.Caller == "" {
			return append(values, q.clientKey()), nil
		}
	case rulefile.IP:
		return append(values, q.address()), nil
	case rulefile.BasicAuth:
		for _, line := range q.Message.Lines("Authorization") {
			found = web.AppendNew(found, web.BasicUser(line))
		}
	case rulefile.Bearer:
		for _, line := range q.Message.Lines("Authorization") {
			found = web.AppendNew(found, web.BearerToken(line))
		}
	case rulefile.Path:
		found = q.appendPathValues(found, r, part.Name)
	case rulefile.Query:
		found = web.AppendQueryValues(found, q.Query, part.Name)
	case rulefile.Cookie:
		found = web.AppendCookieValues(found, q.Message.Lines("Cookie"), part.Name)
	case rulefile.Body:
		found, err = q.Message.BodyValues(part.Name)
	case rulefile.Header, rulefile.User:
		switch {
		case part.Source == rulefile.User && q.User != nil:
			found = append(found, q.User())
		case part.Name == "Host":
			found = append(found, web.Host(q.Host))
		default:
			for _, line := range q.Message.Lines(part.Name) {
				found = web.AppendNew(found, line)
			}
		}
	}
	if len(found) > web.MaxValues { // the search stopped short, so these must not be merged into fewer
		return nil, requestlimit.ErrAmbiguous
	}
	for _, value := range found {
		values = web.AppendNew(values, part.Normalize(value))
	}
	return values, err
}

func (q *reader) appendPathValues(values []string, r *rule, name string) []string {
	if q.PathValue != nil {
		if value := q.PathValue(name); value != "" {
			return append(values, value)
		}
	}
	for i := range r.Routes {
		values = r.Routes[i].AppendValues(values, &q.path, name)
	}
	return values
}

func (q *reader) clientKey() string { return q.set.Clients.Key(q.Message.Client(&q.set.trust)) }

// address falls back on the caller's key, which may itself be an address.
func (q *reader) address() string {
	client := q.Message.Client(&q.set.trust)
	if !client.IP().IsValid() && q.Caller != "" {
		var isAddress bool
		client, isAddress = rulefile.ParseClient(q.Caller, q.set.Clients)
		if !isAddress {
			return q.Caller
		}
	}
	return q.set.Clients.Key(client)
}

// stored returns what follows the rule's prefix in the limiter's key.
func (q *reader) stored(r *rule, key string) string {
	switch {
	case key != "":
		return r.Key.Stored(key)
	case r.Key.Is(rulefile.Global):
		return ""
	}
	return web.Keyless(q.clientKey())
}
