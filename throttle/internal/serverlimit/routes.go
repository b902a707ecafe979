package serverlimit

import (
	"net/http"
	"strings"
)

const maxRoutes = 256

// routes remembers which of a host's budgets each path draws on, for a host that names them
// as GitHub and Discord do. A partition is a hash of such a name, and 0 is none.
type routes struct {
	partitions map[uint64]uint64
	sections   map[uint64]uint64 // apart, so that many paths in one do not push out the others
	last       uint64
	hasSeveral bool
}

// routeKeys returns hashes of a request's whole route, and of the first part of its path.
func routeKeys(r *http.Request) (exact, section uint64) {
	top, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	return hash(r.Method, r.URL.Path), hash("section", top+discordResource(r.URL.Path))
}

// partition guesses that a new path is like the last one in its section.
func (rs *routes) partition(r *http.Request) uint64 {
	if rs.partitions == nil {
		return 0
	}
	exact, section := routeKeys(r)
	if p, ok := rs.partitions[exact]; ok {
		return p
	}
	return rs.sections[section]
}

// learn returns the partition that a response is of.
func (rs *routes) learn(request *http.Request, r *limitHeaders) uint64 {
	var p uint64
	switch {
	case r.bucket != "":
		p = hash(r.bucket, discordResource(request.URL.Path))
	case r.resource != "":
		p = hash(r.resource, "")
	default:
		return rs.partition(request)
	}
	if rs.partitions == nil || len(rs.partitions) >= maxRoutes {
		rs.partitions = map[uint64]uint64{}
	}
	if rs.sections == nil || len(rs.sections) >= maxRoutes {
		rs.sections = map[uint64]uint64{}
	}
	exact, section := routeKeys(request)
	rs.partitions[exact], rs.sections[section] = p, p
	rs.hasSeveral = rs.hasSeveral || rs.last != 0 && rs.last != p
	rs.last = p
	return p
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
