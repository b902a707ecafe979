package web

import (
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/requestlimit"
)

// A Style is the limit headers to send. The zero Style leaves only Retry-After.
type Style struct {
	Families Families
	ownNames []string // in the order of the standard ones; "" is not sent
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

// The names are in the form in which an http.Header keeps them.
const (
	retryAfter = "Retry-After"

	standardRemaining, standardLimit, standardReset       = "Ratelimit-Remaining", "Ratelimit-Limit", "Ratelimit-Reset"
	githubRemaining, githubLimit, githubUsed, githubReset = "X-Ratelimit-Remaining", "X-Ratelimit-Limit", "X-Ratelimit-Used", "X-Ratelimit-Reset"
	ietfState, ietfPolicy                                 = "Ratelimit", "Ratelimit-Policy"
	tollboothLimit, tollboothDuration                     = "X-Rate-Limit-Limit", "X-Rate-Limit-Duration"
	tollboothForwardedFor, tollboothRemoteAddr            = "X-Rate-Limit-Request-Forwarded-For", "X-Rate-Limit-Request-Remote-Addr"
)

// familyNames is in the order of the bits. The first name of a family tells what remains, if any does.
var familyNames = [...][]string{
	{standardRemaining, standardLimit, standardReset},
	{githubRemaining, githubLimit, githubUsed, githubReset},
	{ietfState, ietfPolicy},
	{tollboothLimit, tollboothDuration, tollboothForwardedFor, tollboothRemoteAddr},
}

// families yields each of the style's families, with its names.
func (s *Style) families(yield func(Families, []string) bool) {
	for i, names := range familyNames {
		if s.Families&(1<<i) != 0 && !yield(1<<i, names) {
			return
		}
	}
	if s.Families&own != 0 {
		yield(own, s.ownNames)
	}
}

// AddOwn has the three values of the Standard family sent under these names too. Any may be empty.
func (s *Style) AddOwn(limit, remaining, reset string) error {
	s.ownNames = make([]string, 3)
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
	all := []string{retryAfter}
	for _, names := range s.families {
		all = append(all, names...)
	}
	return slices.DeleteFunc(all, func(name string) bool { return name == "" })
}

// hasLimit is false for a failure, a Cloner, which tells nothing of its own, and an infinite rate.
func hasLimit(r *ratelimiter.Result, err error) bool {
	return r.Per != 0 && r.Limit != math.MaxInt && Decided(err)
}

// each calls add for Retry-After and for each header of the given families. r may be nil.
func (s *Style) each(families Families, r *http.Request, d *requestlimit.Decision, add func(name, value string)) {
	if wait := RetryAfter(d); wait > 0 {
		add(retryAfter, number(wait))
	}
	if families&IETF != 0 {
		eachIETF(d, add)
	}
	if !hasLimit(&d.Result, d.Err) {
		return
	}
	if families&Standard != 0 {
		eachStandard(familyNames[0], &d.Result, add)
	}
	if families&own != 0 {
		eachStandard(s.ownNames, &d.Result, func(name, value string) {
			if name != "" {
				add(name, value)
			}
		})
	}
	if families&GitHub != 0 {
		eachGitHub(&d.Result, add)
	}
	if families&Tollbooth != 0 {
		eachTollbooth(r, &d.Result, add)
	}
}

func eachStandard(names []string, r *ratelimiter.Result, add func(name, value string)) {
	add(names[0], number(int64(r.Remaining)))
	add(names[1], number(int64(r.Limit)))
	if r.ResetAfter != algorithms.Never {
		add(names[2], number(Seconds(r.ResetAfter)))
	}
}

func eachGitHub(r *ratelimiter.Result, add func(name, value string)) {
	add(githubLimit, number(int64(r.Limit)))
	add(githubRemaining, number(int64(r.Remaining)))
	add(githubUsed, number(int64(r.Limit-r.Remaining)))
	if r.ResetAfter != algorithms.Never {
		add(githubReset, number(time.Now().Add(r.ResetAfter).Add(time.Second-1).Unix()))
	}
}

// eachTollbooth gives the limit as a rate a second, as that library does.
func eachTollbooth(request *http.Request, r *ratelimiter.Result, add func(name, value string)) {
	rate, decimals := float64(r.Limit)/r.Per.Seconds(), 2
	if rate < 0.1 {
		decimals = 6
	}
	add(tollboothLimit, strconv.FormatFloat(rate, 'f', decimals, 64))
	add(tollboothDuration, "1")
	if request == nil {
		return
	}
	if forwardedFor := request.Header.Get(ForwardedFor); forwardedFor != "" {
		add(tollboothForwardedFor, string(appendPrintable(nil, forwardedFor)))
	}
	if request.RemoteAddr != "" {
		add(tollboothRemoteAddr, string(appendPrintable(nil, request.RemoteAddr)))
	}
}

const maxSmall, smallWidth = 10_000, 5

// smallNumbers holds every number up to maxSmall, each padded to smallWidth. It spares most
// responses an allocation for each of their headers.
var smallNumbers = func() string {
	text := make([]byte, 0, (maxSmall+2)*smallWidth)
	for n := range int64(maxSmall + 1) {
		start := len(text)
		text = slices.Delete(strconv.AppendInt(text, 10*maxSmall+n, 10), start, start+1)
	}
	return string(text)
}()

func number(n int64) string {
	if uint64(n) > maxSmall {
		return strconv.FormatInt(n, 10)
	}
	end, digits := (n+1)*smallWidth, int64(1)
	for bound := int64(10); n >= bound; bound *= 10 {
		digits++
	}
	return smallNumbers[end-digits : end]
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
