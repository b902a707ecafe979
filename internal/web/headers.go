package web

import (
	"cmp"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
)

// A Style is a set of families of limit headers. The empty one leaves only Retry-After.
type Style uint8

// The families are documented at httplimit.Headers.
const (
	Standard Style = 1 << iota
	GitHub
	IETF
	Tollbooth

	AllStyles = Standard | GitHub | IETF | Tollbooth
)

// A field is an index into names. Those of one family are adjacent.
type field uint8

const (
	standardRemaining field = iota
	standardLimit
	standardReset
	githubRemaining
	githubLimit
	githubUsed
	githubReset
	ietfState
	ietfPolicy
	tollboothLimit
	tollboothDuration
	tollboothForwardedFor
	tollboothRemoteAddr
	retryAfter
	fieldCount
)

// names are in the form in which an http.Header keeps them.
var names = [fieldCount]string{
	"Ratelimit-Remaining", "Ratelimit-Limit", "Ratelimit-Reset",
	"X-Ratelimit-Remaining", "X-Ratelimit-Limit", "X-Ratelimit-Used", "X-Ratelimit-Reset",
	"Ratelimit", "Ratelimit-Policy",
	"X-Rate-Limit-Limit", "X-Rate-Limit-Duration", "X-Rate-Limit-Request-Forwarded-For", "X-Rate-Limit-Request-Remote-Addr",
	"Retry-After",
}

// Set puts the headers of a in h. If a is an allowance and h already tells of a
// stricter limit, that stays. The values are kept in room if it is long enough,
// which saves an allocation.
func (s Style) Set(h http.Header, a *Answer, room []string) {
	if len(h) > 0 {
		s = s.displace(h, a)
	}
	var l layout
	text := string(s.render(&l, make([]byte, 0, 128), a))
	if len(room) < l.n {
		room = make([]string, l.n)
	}
	start := uint16(0)
	for i, f := range l.fields[:l.n] {
		room[i], start = text[start:l.ends[i]], l.ends[i]
		h[names[f]] = room[i : i+1 : i+1]
	}
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// Each calls set for each header of a, without allocating. A value is good only
// until set returns.
func (s Style) Each(a *Answer, set func(name string, value []byte)) {
	var l layout
	text := buffers.Get().(*[]byte)
	*text = s.render(&l, (*text)[:0], a)
	start := uint16(0)
	for i, f := range l.fields[:l.n] {
		set(names[f], (*text)[start:l.ends[i]])
		start = l.ends[i]
	}
	buffers.Put(text)
}

// A layout says which fields lie in a text, one after the other.
type layout struct {
	n      int
	fields [fieldCount]field
	ends   [fieldCount]uint16
}

// end notes that f is all that was appended to text since the last field.
func (l *layout) end(f field, text []byte) []byte {
	l.fields[l.n], l.ends[l.n] = f, uint16(len(text))
	l.n++
	return text
}

func (l *layout) number(f field, text []byte, n int64) []byte {
	return l.end(f, strconv.AppendInt(text, n, 10))
}

func (s Style) render(l *layout, text []byte, a *Answer) []byte {
	if wait := a.RetryAfter(); wait > 0 {
		text = l.number(retryAfter, text, wait)
	}
	r := &a.Result
	if !a.hasLimit() {
		return text
	}
	if s&Standard != 0 {
		text = l.number(standardLimit, text, int64(r.Limit))
		text = l.number(standardRemaining, text, int64(r.Remaining))
		if r.ResetAfter != algorithms.Never {
			text = l.number(standardReset, text, seconds(r.ResetAfter))
		}
	}
	if s&GitHub != 0 {
		text = l.github(text, a)
	}
	if s&IETF != 0 {
		text = l.ietf(text, a)
	}
	if s&Tollbooth != 0 {
		text = l.tollbooth(text, a)
	}
	return text
}

func (l *layout) github(text []byte, a *Answer) []byte {
	r := &a.Result
	text = l.number(githubLimit, text, int64(r.Limit))
	text = l.number(githubRemaining, text, int64(r.Remaining))
	text = l.number(githubUsed, text, int64(r.Limit-r.Remaining))
	if r.ResetAfter == algorithms.Never {
		return text
	}
	return l.number(githubReset, text, time.Now().Add(r.ResetAfter).Add(time.Second-1).Unix())
}

// ietf follows draft-ietf-httpapi-ratelimit-headers-10.
func (l *layout) ietf(text []byte, a *Answer) []byte {
	const maxInteger = 999_999_999_999_999 // of a structured field
	r, policy := &a.Result, cmp.Or(a.Policy, "default")

	text = strconv.AppendInt(append(appendQuoted(text, policy), ";q="...), min(int64(r.Limit), maxInteger), 10)
	if r.Per != algorithms.Never {
		text = strconv.AppendInt(append(text, ";w="...), seconds(r.Per), 10)
	}
	text = l.end(ietfPolicy, text)

	text = strconv.AppendInt(append(appendQuoted(text, policy), ";r="...), min(int64(r.Remaining), maxInteger), 10)
	// Retry-After must not be earlier than t.
	if more := cmp.Or(r.RetryAfter, r.ResetAfter); more != algorithms.Never {
		text = strconv.AppendInt(append(text, ";t="...), seconds(more), 10)
	}
	return l.end(ietfState, text)
}

// tollbooth gives the limit as a rate a second, as that library does.
func (l *layout) tollbooth(text []byte, a *Answer) []byte {
	rate, decimals := float64(a.Result.Limit)/a.Result.Per.Seconds(), 2
	if rate < 0.1 {
		decimals = 6
	}
	text = l.end(tollboothLimit, strconv.AppendFloat(text, rate, 'f', decimals, 64))
	text = l.number(tollboothDuration, text, 1)
	if a.ForwardedFor != "" {
		text = l.end(tollboothForwardedFor, appendPrintable(text, a.ForwardedFor))
	}
	if a.RemoteAddr != "" {
		text = l.end(tollboothRemoteAddr, appendPrintable(text, a.RemoteAddr))
	}
	return text
}

// maxText bounds what a header repeats of someone else's text.
const maxText = 256

// appendPrintable appends the end of s, with ? for each byte that is not printable ASCII.
func appendPrintable(text []byte, s string) []byte {
	for _, c := range []byte(s[max(len(s)-maxText, 0):]) {
		if c < ' ' || c > '~' {
			c = '?'
		}
		text = append(text, c)
	}
	return text
}

// appendQuoted appends s as a structured field's string, which for printable
// ASCII is the same as Go's.
func appendQuoted(text []byte, s string) []byte {
	return strconv.AppendQuote(text, string(appendPrintable(make([]byte, 0, 32), s)))
}
