package accesslog

import (
	"cmp"
	"math"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

func parseCaddy(line string, r *Request) outcome {
	var logger string
	var end, request gjson.Result
	jsonObject(line).ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "logger":
			logger = value.Str
		case "ts":
			end = value
		case "request":
			request = value
		case "duration":
			r.Duration = parseDuration(value.Raw, time.Second)
		case "status":
			r.Status, _ = parseStatus(value.Raw)
		case "user_id":
			r.User = value.Str
		}
		return true
	})
	// The error log repeats requests, with the same members.
	if !strings.HasPrefix(logger, "http.log.access") || !request.IsObject() || !setCaddyTime(end, r) {
		return unknownFormat
	}
	return setCaddyRequest(request, r)
}

func setCaddyTime(end gjson.Result, r *Request) (ok bool) {
	if end.Type == gjson.Number {
		seconds, fraction := math.Modf(end.Num)
		// Further digits are the noise of a float64.
		ok = r.setTime(time.Unix(int64(seconds), int64(math.Round(fraction*1e6))*1e3))
	} else {
		ok = r.setRFC3339Time(end.Str)
	}
	return ok && r.setTime(time.Unix(0, r.Time).Add(-max(r.Duration, 0)))
}

func setCaddyRequest(request gjson.Result, r *Request) outcome {
	var method, target, client, peer string
	request.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "client_ip":
			client = value.Str
		case "remote_ip":
			peer = value.Str
		case "remote_addr": // before Caddy 2.5
			peer = withoutPort(value.Str)
		case "method":
			method = value.Str
		case "host":
			r.Host = value.Str
		case "uri":
			target = value.Str
		case "headers":
			r.headerText, r.findHeader = value.Raw, jsonStrings
		}
		return true
	})
	r.Client = cmp.Or(client, peer)
	return r.setTarget(method, target)
}
