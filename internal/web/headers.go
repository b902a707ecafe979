package web

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/enforce"
)

// A Style is the limit headers to send. The zero Style leaves only Retry-After.
type Style struct {
	Families Families
	ownNames [3]string // canonical, in the order of their fields; "" is not sent
}

// Families is a set of families of limit headers.
type Families uint8

// The families are documented at httplimit.Headers.
const (
	Standard Families = 1 << iota
	GitHub
	IETF
	Tollbooth
	own

	AllFamilies = Standard | GitHub | IETF | Tollbooth
)

// AddOwn has the three values of the Standard family sent under these names too. Any may be empty.
func (s *Style) AddOwn(limit, remaining, reset string) error {
	for i, name := range [...]string{remaining, limit, reset} {
		if name == "" {
			continue
		}
		if err := CheckToken("header name", name); err != nil {
			return err
		}
		name = http.CanonicalHeaderKey(name)
		if slices.Contains(s.Names(), name) {
			return fmt.Errorf("the header %s would be sent twice; give each value a name of its own", name)
		}
		s.ownNames[i] = name
		s.Families |= own
	}
	return nil
}

// Names returns the name of each header that s may send.
func (s *Style) Names() []string {
	all := []string{names[retryAfter]}
	for _, family := range families {
		for f := family.first; f < family.end && s.Families&family.bit != 0; f++ {
			if name := s.name(f); name != "" {
				all = append(all, name)
			}
		}
	}
	return all
}

// A field is one header. Those of one family are adjacent.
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
	ownRemaining
	ownLimit
	ownReset
	fieldCount
)

// names are in the form in which an http.Header keeps them.
var names = [ownRemaining]string{
	"Ratelimit-Remaining", "Ratelimit-Limit", "Ratelimit-Reset",
	"X-Ratelimit-Remaining", "X-Ratelimit-Limit", "X-Ratelimit-Used", "X-Ratelimit-Reset",
	"Ratelimit", "Ratelimit-Policy",
	"X-Rate-Limit-Limit", "X-Rate-Limit-Duration", "X-Rate-Limit-Request-Forwarded-For", "X-Rate-Limit-Request-Remote-Addr",
	"Retry-After",
}

func (s *Style) name(f field) string {
	if f >= ownRemaining {
		return s.ownNames[f-ownRemaining]
	}
	return names[f]
}

// Set puts the headers of a, the answer to r, in h. If a is an allowance and h already tells of
// a stricter limit, that stays. all, the request's charges, may be nil if there is only one.
func (s *Style) Set(h http.Header, r *http.Request, a *Answer, all []enforce.Charge) {
	l := layout{families: s.Families, request: r}
	if len(h) > 0 {
		l.families = s.replaceLooser(h, a)
	}
	text := string(l.render(make([]byte, 0, 128), a, all))
	values, start := make([]string, l.n), 0
	for i, f := range l.fields[:l.n] {
		values[i], start = text[start:l.ends[i]], int(l.ends[i])
		if name := s.name(f); name != "" {
			h[name] = values[i : i+1 : i+1]
		}
	}
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// Each calls set for each header of a, without allocating. A value is good only
// until set returns.
func (s *Style) Each(a *Answer, all []enforce.Charge, set func(name string, value []byte)) {
	l := layout{families: s.Families}
	text := buffers.Get().(*[]byte)
	*text = l.render((*text)[:0], a, all)
	start := int32(0)
	for i, f := range l.fields[:l.n] {
		if name := s.name(f); name != "" {
			set(name, (*text)[start:l.ends[i]])
		}
		start = l.ends[i]
	}
	buffers.Put(text)
}

// A layout says which fields lie in a text, one after the other.
type layout struct {
	families Families
	request  *http.Request // which the Tollbooth family repeats; may be nil
	n        int
	fields   [fieldCount]field
	ends     [fieldCount]int32
}

// end notes that f is all that was appended to text since the last field.
func (l *layout) end(f field, text []byte) []byte {
	l.fields[l.n], l.ends[l.n] = f, int32(len(text))
	l.n++
	return text
}

func (l *layout) number(f field, text []byte, n int64) []byte {
	return l.end(f, strconv.AppendInt(text, n, 10))
}

func (l *layout) render(text []byte, a *Answer, all []enforce.Charge) []byte {
	if wait := a.RetryAfter(); wait > 0 {
		text = l.number(retryAfter, text, wait)
	}
	if l.families&IETF != 0 {
		text = l.ietf(text, a, all)
	}
	if !a.hasLimit() {
		return text
	}
	if l.families&Standard != 0 {
		text = l.standard(text, a, standardRemaining)
	}
	if l.families&own != 0 {
		text = l.standard(text, a, ownRemaining)
	}
	if l.families&GitHub != 0 {
		text = l.github(text, a)
	}
	if l.families&Tollbooth != 0 {
		text = l.tollbooth(text, a)
	}
	return text
}

// standard fills the three fields that begin with remaining.
func (l *layout) standard(text []byte, a *Answer, remaining field) []byte {
	r, limit, reset := &a.Result, remaining+1, remaining+2
	text = l.number(limit, text, int64(r.Limit))
	text = l.number(remaining, text, int64(r.Remaining))
	if r.ResetAfter == algorithms.Never {
		return text
	}
	return l.number(reset, text, Seconds(r.ResetAfter))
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

// tollbooth gives the limit as a rate a second, as that library does.
func (l *layout) tollbooth(text []byte, a *Answer) []byte {
	rate, decimals := float64(a.Result.Limit)/a.Result.Per.Seconds(), 2
	if rate < 0.1 {
		decimals = 6
	}
	text = l.end(tollboothLimit, strconv.AppendFloat(text, rate, 'f', decimals, 64))
	text = l.number(tollboothDuration, text, 1)
	if l.request == nil {
		return text
	}
	if forwardedFor := l.request.Header.Get(ForwardedFor); forwardedFor != "" {
		text = l.end(tollboothForwardedFor, appendPrintable(text, forwardedFor))
	}
	if l.request.RemoteAddr != "" {
		text = l.end(tollboothRemoteAddr, appendPrintable(text, l.request.RemoteAddr))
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
