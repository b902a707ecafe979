package serverlimit

import "strings"

// maxPrefix bounds how much of a path is remembered.
const maxPrefix = 128

// A scope is the paths that draw on a budget which the server does not name. The budget
// covers the whole host until some path is seen not to draw on it.
type scope struct {
	prefix  string // the leading segments common to all paths whose responses reported the budget
	partial bool   // a path outside prefix was served without drawing on the budget
}

func newScope(path string) scope {
	path = strings.TrimSuffix(path, "/")
	for len(path) > maxPrefix {
		path = parent(path)
	}
	return scope{prefix: strings.Clone(path)}
}

func parent(path string) string { return path[:max(strings.LastIndexByte(path, '/'), 0)] }

// contains reports whether path lies under the prefix.
func (s *scope) contains(path string) bool {
	rest, ok := strings.CutPrefix(path, s.prefix)
	return ok && (s.prefix == "" || rest == "" || rest[0] == '/')
}

// covers reports whether a request for path is taken to draw on the budget.
func (s *scope) covers(path string) bool { return !s.partial || s.contains(path) }

// include records that path draws on the budget.
func (s *scope) include(path string) {
	for !s.contains(path) {
		s.prefix = parent(s.prefix)
	}
	s.partial = s.partial && s.prefix != ""
}

// exclude records that path does not draw on the budget. Under the prefix that proves nothing.
func (s *scope) exclude(path string) { s.partial = s.partial || !s.contains(path) }
