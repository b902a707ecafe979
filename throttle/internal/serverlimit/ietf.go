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
func eachMember(lines []string, f func(name, parameters string)) {
	for _, line := range lines {
		for line != "" {
			var member string
			member, line = cut(line, ',')
			f(cut(member, ';'))
		}
	}
}

// parameter returns the value of the last parameter with this key, or "".
func parameter(parameters, key string) (value string) {
	for parameters != "" {
		var pair string
		pair, parameters = cut(parameters, ';')
		if k, v, _ := strings.Cut(pair, "="); k == key {
			value = v
		}
	}
	return value
}

// policy returns the report of a named policy. Names may be tokens or strings, in any case.
func (r *limitHeaders) policy(name string) *report {
	return r.report(hash("policy", strings.ToLower(strings.Trim(name, `"`))))
}

// readIETFState reads a member of "limit=100, remaining=50, reset=5" (draft 7), `"name";r=50;t=30` (8 to 11)
// or `"name";a=50;w=30` (12).
func (r *limitHeaders) readIETFState(name, parameters string) {
	if key, value, found := strings.Cut(name, "="); found && !strings.HasPrefix(name, `"`) {
		r.readDraft7(key, value)
	} else if name != "" {
		r.readState(name, parameters)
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

func (r *limitHeaders) readState(name, parameters string) {
	remaining, reset := parameter(parameters, "r"), parameter(parameters, "t")
	if remaining == "" {
		remaining, reset = parameter(parameters, "a"), parameter(parameters, "w")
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
func (r *limitHeaders) readIETFPolicy(name, parameters string) {
	quota := parseCount(parameter(parameters, "q"))
	if quota == unknown {
		return
	}
	p := r.policy(name)
	if p == nil {
		return
	}
	p.limit, p.window = quota, seconds(parseCount(parameter(parameters, "w")))
	switch strings.Trim(parameter(parameters, "qu"), `"`) {
	case "", "request", "requests":
	case "concurrent-requests":
		p.unit = parallel
	default:
		p.unit = otherUnit
	}
}
