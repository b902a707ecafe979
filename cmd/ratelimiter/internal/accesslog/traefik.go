package accesslog

import (
	"cmp"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// cutTraefikFields takes `"referer" "agent" count "router" "server" 12ms`.
// It works from the right, since the agent may hold anything.
func cutTraefikFields(extra string) (headers string, duration time.Duration, ok bool) {
	if extra, ok = strings.CutSuffix(extra, "ms"); !ok {
		return "", 0, false
	}
	extra, milliseconds, _ := strings.CutLast(extra, " ")
	extra, _, _ = strings.CutLast(extra, " ")
	extra, _, _ = strings.CutLast(extra, ` "`) // a router's name may have spaces
	headers, count, _ := strings.CutLast(extra, `" `)
	if !isDigits(milliseconds) || !isDigits(count) {
		return "", 0, false
	}
	return strings.TrimPrefix(headers, `"`), parseDuration(milliseconds, time.Millisecond), true
}

func traefikHeader(headers, name string) []string {
	referer, agent, _ := strings.Cut(headers, `" "`)
	switch name {
	case "Referer":
		return []string{referer}
	case "User-Agent":
		return []string{agent}
	}
	return nil
}

func parseTraefikJSON(line string, r *Request) outcome {
	var method, target, startUTC, startLocal, peer, clientHost string
	jsonObject(line).ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "StartUTC":
			startUTC = value.Str
		case "StartLocal":
			startLocal = value.Str
		case "Duration":
			r.Duration = parseDuration(value.Raw, time.Nanosecond)
		case "DownstreamStatus":
			r.Status, _ = parseStatus(value.Raw)
		case "RequestMethod":
			method = value.Str
		case "RequestHost":
			r.Host = withoutDash(value.Str)
		case "RequestPath":
			target = value.Str
		case "ClientAddr":
			peer = withoutPort(value.Str)
		case "ClientHost": // second best, since X-Forwarded-For replaces it
			clientHost = value.Str
		case "ClientUsername":
			r.User = withoutDash(value.Str)
		}
		return true
	})
	if method == "" || !r.setRFC3339Time(cmp.Or(startUTC, startLocal)) {
		return unknownFormat
	}
	r.WholeSeconds = false // a fraction is left out only if it is zero
	r.Client, r.headerText, r.findHeader = cmp.Or(peer, clientHost), line, traefikJSONHeader
	return r.setTarget(method, target)
}

func traefikJSONHeader(line, name string) []string {
	return jsonStrings(line, "request_"+name)
}
