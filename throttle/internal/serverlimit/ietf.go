package serverlimit

import "strings"

// The IETF's two fields are structured fields (RFC 9651). They are read here, since a library
// for that would be a dependency of every program that imports package throttle.

// cut is strings.Cut for a separator that does not count inside a quoted string.
func cut(text string, separator byte) (before, after string) {
	quoted := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && quoted:
			i++
		case c == '"':
			quoted = !quoted
		case c == separator && !quoted:
			return strings.TrimSpace(text[:i]), text[i+1:]
		}
	}
	return strings.TrimSpace(text), ""
}

// eachMember calls f with the name and the parameters of each member of a list.
func eachMember(lines []string, f func(name, rest string)) {
	for _, line := range lines {
		for line != "" {
			var member string
			member, line = cut(line, ',')
			f(cut(member, ';'))
		}
	}
}

// parameters are those of a member that the client has a use for, by their keys.
type parameters struct{ a, q, qu, r, t, w string }

func parseParameters(text string) (p parameters) {
	for text != "" {
		var pair string
		pair, text = cut(text, ';')
		switch key, value, _ := strings.Cut(pair, "="); key {
		case "a":
			p.a = value
		case "q":
			p.q = value
		case "qu":
			p.qu = value
		case "r":
			p.r = value
		case "t":
			p.t = value
		case "w":
			p.w = value
		}
	}
	return p
}

// policy returns the report of a named policy. Names may be tokens or strings, in any case.
func (r *limitHeaders) policy(name string) *report {
	return r.report(hash("policy", strings.ToLower(strings.Trim(name, `"`))))
}

// readIETFState reads a member of "limit=100, remaining=50, reset=5" (draft 7), `"name";r=50;t=30` (8 to 11)
// or `"name";a=50;w=30` (12).
func (r *limitHeaders) readIETFState(name, rest string) {
	if key, value, found := strings.Cut(name, "="); found && !strings.HasPrefix(name, `"`) {
		r.readDraft7(key, value)
	} else if name != "" {
		r.readState(name, parseParameters(rest))
	}
}

var draft7 = dialect{prefix: "draft 7"}

func (r *limitHeaders) readDraft7(key, value string) {
	switch key {
	case "limit":
		r.readField(&draft7, "Limit", value)
	case "remaining":
		r.readField(&draft7, "Remaining", value)
	case "reset":
		r.readField(&draft7, "Reset", value)
	}
}

func (r *limitHeaders) readState(name string, params parameters) {
	remaining, reset := params.r, params.t
	if remaining == "" {
		remaining, reset = params.a, params.w
	}
	n, m := parseCount(remaining), parseServerTime(reset)
	if n == unknown || reset != "" && !m.given() {
		return
	}
	if p := r.policy(name); p != nil && (p.remaining == unknown || n < p.remaining) {
		p.remaining, p.reset = n, m
	}
}

// readIETFPolicy reads `"name";q=100;w=60`. The older "100;w=60" adds nothing to the limit that is sent beside it.
func (r *limitHeaders) readIETFPolicy(name, rest string) {
	params := parseParameters(rest)
	quota := parseCount(params.q)
	if quota == unknown {
		return
	}
	p := r.policy(name)
	if p == nil {
		return
	}
	p.limit, p.window = quota, seconds(parseCount(params.w))
	switch strings.Trim(params.qu, `"`) {
	case "", "request", "requests":
	case "concurrent-requests":
		p.unit = parallel
	default:
		p.unit = otherUnit
	}
}
