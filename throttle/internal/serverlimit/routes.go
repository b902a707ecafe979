package serverlimit

import (
	"encoding/json/jsontext"
	"net/http"
	"strings"
)

// maxRoutes bounds each of a host's maps.
const maxRoutes = 4096

// routes remembers which group each request belongs to, for a host that keeps several sets of budgets.
// Names and routes are hashes, so that no text of the server's or the user's is kept.
type routes struct {
	groups   map[uint64]*group // by name
	exact    map[uint64]*group
	sections map[uint64]*group // apart, so that many paths in one do not push out the others
	unknown  group             // for a route that has not answered yet
	unnamed  group             // for one that has, and named no group
	byModel  bool
}

func newRoutes(name uint64, first *group) *routes {
	return &routes{groups: map[uint64]*group{name: first}, exact: map[uint64]*group{}, sections: map[uint64]*group{}}
}

// groupOf guesses that a new path is like the last one in its section.
func (rs *routes) groupOf(req *Request) *group {
	exact, section := req.route()
	if g := rs.exact[exact]; g != nil {
		return g
	}
	if g := rs.sections[section]; g != nil {
		return g
	}
	return &rs.unknown
}

// learn returns the group of that name, and remembers that req's route is in it.
func (rs *routes) learn(req *Request, name uint64) *group {
	g := rs.groups[name]
	if g == nil {
		g = new(group)
		remember(rs.groups, name, g)
	}
	exact, section := req.route()
	remember(rs.exact, exact, g)
	remember(rs.sections, section, g)
	rs.byModel = rs.byModel || req.model != 0
	return g
}

// learnUnnamed remembers a new route whose response named no group.
func (rs *routes) learnUnnamed(req *Request) {
	if _, section := req.route(); rs.sections[section] == nil {
		remember(rs.sections, section, &rs.unnamed)
	}
}

// remember drops an entry at random if there are too many.
func remember(known map[uint64]*group, key uint64, g *group) {
	if len(known) >= maxRoutes && known[key] == nil {
		for other := range known {
			delete(known, other)
			break
		}
	}
	known[key] = g
}

// route returns hashes of the request's method and path without its ids, and of the first name in that path.
func (req *Request) route() (exact, section uint64) {
	if req.model != 0 {
		return req.model, req.model
	}
	if req.exactRoute == 0 {
		path := req.HTTP.URL.Path
		resource := discordResource(path)
		req.exactRoute = hash(req.HTTP.Method, resource)
		for segment := range strings.SplitSeq(path, "/") {
			if segment != "" && !isDigit(segment[0]) {
				req.exactRoute = req.exactRoute*31 + hash(segment, "")
				if req.section == 0 && !isPrefix(segment) {
					req.section = hash(segment, resource)
				}
			}
		}
	}
	return req.exactRoute, req.section
}

// isPrefix reports whether a segment is one that all of an API's paths may begin with, as in /api/v3.
func isPrefix(segment string) bool {
	return segment == "api" || len(segment) > 1 && segment[0] == 'v' && isDigit(segment[1])
}

// discordResource returns the channel, guild or webhook in a path. Each has its own budget in a bucket.
func discordResource(path string) string {
	for _, kind := range [...]string{"/channels/", "/guilds/", "/webhooks/"} {
		if _, rest, found := strings.Cut(path, kind); found {
			id, _, _ := strings.Cut(rest, "/")
			return id
		}
	}
	return ""
}

// modelOf returns a hash of the model that a JSON body names, or 0. Providers limit each
// model apart, on one path, and their headers do not name it.
func modelOf(r *http.Request) uint64 {
	if r.GetBody == nil {
		return 0
	}
	body, err := r.GetBody()
	if err != nil {
		return 0
	}
	defer body.Close()
	decoder := jsontext.NewDecoder(body, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	if start, err := decoder.ReadToken(); err != nil || start.Kind() != '{' {
		return 0
	}
	for {
		member, err := decoder.ReadToken()
		if err != nil || member.Kind() != '"' {
			return 0
		}
		if member.String() == "model" {
			model, _ := decoder.ReadValue()
			return hash("model", string(model))
		}
		if decoder.SkipValue() != nil {
			return 0
		}
	}
}
