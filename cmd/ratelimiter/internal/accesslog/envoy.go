package accesslog

import (
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// parseEnvoy reads Envoy's default, in which nothing is escaped, and Istio's, which adds what is in braces:
//
//	[start] "request" status flags {details termination "failure"} received sent duration upstreamTime
//	"forwardedFor" "agent" "id" "authority" "upstream" {cluster upstreamLocal local peer serverName route}
func parseEnvoy(line string, r *Request) outcome {
	line, bracketed := strings.CutPrefix(line, "[")
	stamp, rest, _ := strings.Cut(line, `] "`)
	if !bracketed || !r.setRFC3339Time(stamp) {
		return unknownFormat
	}
	requestLine, status, rest, _ := cutRequestLine(rest)
	words, rest, _ := strings.Cut(rest, ` "`)
	isIstio := strings.Count(words, " ") != 4
	if isIstio {
		_, rest, _ = strings.Cut(rest, `" `)
		words, rest, _ = strings.Cut(rest, ` "`)
	}
	words, _, _ = strings.CutLast(words, " ")
	_, milliseconds, _ := strings.CutLast(words, " ")

	quoted, istioWords, _ := strings.CutLast(rest, `"`)
	quoted, _, _ = strings.CutLast(quoted, `" "`)
	headers, authority, _ := strings.CutLast(quoted, `" "`)
	if strings.Count(headers, `" "`) < 2 {
		return unknownFormat
	}
	if isIstio {
		var fields [5]string // one past the peer, to know that it is whole
		if !splitFields(strings.TrimPrefix(istioWords, " "), fields[:]) {
			return unknownFormat
		}
		r.Client = withoutPort(fields[3])
	}
	r.Status, r.Duration, r.Host = status, parseDuration(milliseconds, time.Millisecond), withoutDash(authority)
	r.headerText, r.findHeader = headers, envoyHeader
	return r.setRequestLine(requestLine)
}

func envoyHeader(headers, name string) []string {
	forwardedFor, rest, _ := strings.Cut(headers, `" "`)
	agent, id, _ := strings.CutLast(rest, `" "`)
	switch name {
	case "X-Forwarded-For":
		return []string{forwardedFor}
	case "User-Agent":
		return []string{agent}
	case "X-Request-Id":
		return []string{id}
	}
	return nil
}

// parseEnvoyJSON reads the defaults of Envoy Gateway and Istio. Where they differ, Istio's name is second.
func parseEnvoyJSON(line string, r *Request) outcome {
	var start, method, target string
	var hasTarget bool
	jsonObject(line).ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "start_time":
			start = value.Str
		case "duration": // older versions put numbers in quotes
			r.Duration = parseDuration(value.String(), time.Millisecond)
		case "response_code":
			r.Status, _ = parseStatus(value.String())
		case "method":
			method = value.Str
		case ":authority", "authority":
			r.Host = withoutDash(value.Str)
		case "x-envoy-origin-path", "path":
			target, hasTarget = value.Str, true
		case "downstream_remote_address":
			r.Client = withoutPort(value.Str)
		}
		return true
	})
	if !hasTarget || !r.setRFC3339Time(start) {
		return unknownFormat
	}
	r.headerText, r.findHeader = line, envoyJSONHeader
	return r.setTarget(method, target)
}

func envoyJSONHeader(line, name string) []string {
	switch name {
	case "X-Forwarded-For":
		return append(jsonStrings(line, "x-forwarded-for"), jsonStrings(line, "x_forwarded_for")...)
	case "User-Agent":
		return append(jsonStrings(line, "user-agent"), jsonStrings(line, "user_agent")...)
	case "X-Request-Id":
		return append(jsonStrings(line, "x-request-id"), jsonStrings(line, "request_id")...)
	}
	return nil
}
