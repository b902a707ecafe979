package accesslog

import (
	"slices"
	"strings"
	"time"
)

// A Request is one line of a log. Its strings share a large block of the file: clone any that is kept.
type Request struct {
	Time     int64         // when it began, in Unix nanoseconds
	Duration time.Duration // negative if the log does not say
	Status   int           // 0 if there was none

	// Path and Query are as the client sent them, with their percent-escapes.
	// Host may have a port, and is empty if the log lacks it.
	Method, Host, Path, Query string

	Client       string // the peer's address without its port, or a host name; empty if the format has none
	User         string // the authenticated user, if logged
	WholeSeconds bool   // the stamp has no fraction of a second

	// Few rules ask for a header, so that part of the line is parsed only on demand.
	headerText string
	findHeader func(headerText, name string) []string
}

// Header returns the values that the log shows for a request header. Redacted ones are absent.
func (r *Request) Header(canonicalName string) []string {
	if r.findHeader == nil {
		return nil
	}
	values := slices.DeleteFunc(r.findHeader(r.headerText, canonicalName), func(value string) bool {
		return value == "" || value == "-" || value == "REDACTED"
	})
	if len(values) == 0 {
		return nil
	}
	return values
}

// cloneStrings lets the block that r was read from be freed.
func (r *Request) cloneStrings() {
	for _, s := range []*string{&r.Method, &r.Host, &r.Path, &r.Query, &r.Client, &r.User, &r.headerText} {
		*s = strings.Clone(*s)
	}
}

// setRequestLine takes text such as "GET /a?b HTTP/1.1".
func (r *Request) setRequestLine(line string) outcome {
	method, target, _ := cutByte(line, ' ')
	if before, protocol, found := strings.CutLast(target, " "); found {
		if strings.HasPrefix(protocol, "HTTP/") {
			target = before
		} else if method != "GET" { // all that HTTP/0.9, which names no protocol, has
			return noRequest
		}
	}
	return r.setTarget(method, strings.Trim(target, " "))
}

func (r *Request) setTarget(method, target string) outcome {
	// PRI is how the preface of HTTP/2 looks to a server that did not expect it.
	if !isName(method) || method == "-" || method == "PRI" || target == "" {
		return noRequest
	}
	r.Method = method
	r.Path, r.Query, _ = cutByte(target, '?')
	if target[0] == '/' || target == "*" {
		return hasRequest
	}
	scheme, rest, isURL := strings.Cut(r.Path, "://")
	switch {
	case isURL && isName(scheme):
		authority, _, hasPath := cutByte(rest, '/')
		r.Host, r.Path = authority[strings.LastIndexByte(authority, '@')+1:], "/"
		if hasPath {
			r.Path = rest[len(authority):]
		}
	case method == "CONNECT":
		r.Host, r.Path = r.Path, ""
	default:
		return noRequest
	}
	return hasRequest
}

// setTime reports whether the year is believable.
func (r *Request) setTime(t time.Time) bool {
	const startOf1971, endOf2200 = 31_536_000, 7_289_654_400
	r.Time = t.UnixNano()
	return t.Unix() >= startOf1971 && t.Unix() < endOf2200
}

func (r *Request) setRFC3339Time(stamp string) bool {
	t, err := time.Parse(time.RFC3339, stamp)
	r.WholeSeconds = !strings.Contains(stamp, ".")
	return err == nil && r.setTime(t)
}
