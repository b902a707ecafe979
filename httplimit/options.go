package httplimit

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// Options configure a [Middleware]. The zero value limits every request by its
// peer's address. The functions are called from many goroutines at once.
type Options struct {
	// Key says whose allowance a request spends; nil means its client's address.
	Key KeyFunc

	// Client says how to find that address. Set it if there is a proxy in front.
	Client Client

	// Cost is what a request spends; nil means 1. A cost of 0 passes unless the key is
	// blocked or in debt; to pass regardless, use Skip. A negative one is a 503.
	Cost func(*http.Request) int

	// Quota chooses a request's limit. The zero Quota means the limiter's own.
	Quota func(*http.Request) algorithms.Quota

	// Name stands for this limit in a [Decision], in [SetCost] and in the [IETF]
	// headers; "" means "default".
	Name string

	// Block, unless 0, is how long a key is refused once it goes over this limit.
	// With Count, it starts with the counted response that uses up the allowance.
	// Further requests do not lengthen it.
	Block time.Duration

	// MaxBlock, unless 0, makes the blocks of a key grow. One that starts within MaxBlock
	// of the end of the last lasts twice as long, up to MaxBlock.
	MaxBlock time.Duration

	// Priority, unless nil, puts a request before the key's held requests of a lower one.
	// The default is 0. See MaxWait.
	Priority func(*http.Request) int

	// Also are more limits. A request is charged to all of them or to none, and
	// its headers describe the strictest.
	Also []Limit

	// Methods, HeaderValues and BasicAuthUsers narrow the limits to the requests
	// that are on every list given. Other requests pass untouched. Methods
	// ignores case, counts HEAD as GET, heeds X-HTTP-Method-Override, and must not
	// start out empty. BasicAuthUsers ignores case.
	Methods        *List
	HeaderValues   map[string]*List // by name; one listed value of any header is enough, and nil lists every value
	BasicAuthUsers *List

	// Exempt are the clients whose requests pass untouched.
	Exempt []netip.Prefix

	// Skip, unless nil, reports whether a request passes untouched.
	Skip func(*http.Request) bool

	// Count, unless nil, reports whether a response with this status counts, as a
	// failed login does. Each request is charged first, so that parallel ones
	// cannot slip through, and [Middleware.Handler] refunds those that do not count,
	// to every limit without a Count of its own.
	Count func(status int) bool

	// MaxWait is how long a request over the limit may be held until it fits.
	// MaxWaiting bounds how many are held at once; 0 means 1,000.
	MaxWait    time.Duration
	MaxWaiting int

	// Shadow decides and reports, but refuses, holds and blocks nobody, and sets no
	// header. It is for trying the limits out; [Limit] has one for a single limit.
	Shadow bool

	// Headers and HeaderNames are the limit headers to send. With neither, they are [Standard].
	Headers     Headers
	HeaderNames HeaderNames

	// Status, Message and ContentType make up the answer to a request over the
	// limit. They default to 429, its name, and plain text.
	Status      int
	Message     string
	ContentType string

	// JSON makes the body of every refusal an object for API clients, as in
	// {"error":"Too Many Requests","retryAfter":12}. Message is then its error.
	JSON bool

	// OnRefused is called for each refusal, and for each that a Shadow waives. If nil,
	// log/slog gets the waived ones and the errors, at most a line a second.
	OnRefused func(*http.Request, Decision)

	// Refuse, unless nil, writes every refusal. The limit headers are already
	// set. If it writes no status, the decision's is sent.
	Refuse func(http.ResponseWriter, *http.Request, Decision)
}

// A Limit is one of [Options.Also]. Its fields mean what they do in [Options],
// for this limit alone. Only Count is inherited from there.
type Limit struct {
	Limiter  *ratelimiter.BucketLimiter // not one that another of the limits uses
	Name     string
	Key      KeyFunc
	Cost     func(*http.Request) int
	Quota    func(*http.Request) algorithms.Quota
	Skip     func(*http.Request) bool
	Count    func(status int) bool
	Block    time.Duration
	MaxBlock time.Duration
	Priority func(*http.Request) int

	// Shadow counts the requests that the other limits allow, and reports those
	// that are over this one, but refuses and blocks nobody, and sets no header.
	Shadow bool
}

// HeaderNames are your own names for the three values of the [Standard] headers.
// One that is empty is not sent.
type HeaderNames struct {
	Limit, Remaining, Reset string
}

// Headers are families of limit headers, which combine with |. Whichever are
// chosen, a refusal has Retry-After if waiting can mend it.
type Headers uint8

const (
	// Standard is RateLimit-Limit, RateLimit-Remaining and RateLimit-Reset, the
	// last in seconds from now.
	Standard = Headers(web.Standard)

	// GitHub is X-RateLimit-Limit, -Remaining, -Used and -Reset, the last a Unix time.
	GitHub = Headers(web.GitHub)

	// IETF is RateLimit and RateLimit-Policy, as in draft-ietf-httpapi-ratelimit-headers-10.
	// They list every limit, where the other families describe the strictest.
	IETF = Headers(web.IETF)

	// Tollbooth is X-Rate-Limit-Limit, -Duration, -Request-Forwarded-For and
	// -Request-Remote-Addr. The last shows clients the address of your proxy.
	Tollbooth = Headers(web.Tollbooth)

	// NoHeaders is none of them.
	NoHeaders Headers = 1 << 7
)

func (o *Options) validate() error {
	switch {
	case o.Status != 0 && (o.Status < 200 || o.Status > 599):
		return fmt.Errorf("the Status must be from 200 to 599, got %d", o.Status)
	case o.Headers != NoHeaders && web.Families(o.Headers)&^web.AllFamilies != 0:
		return errors.New("the Headers must be NoHeaders, or any of Standard, GitHub, IETF and Tollbooth")
	}
	return web.CheckExempt(o.Exempt)
}

func (o *Options) style() (web.Style, error) {
	style, names := web.Style{Families: web.Families(o.Headers &^ NoHeaders)}, o.HeaderNames
	if o.Headers == 0 && names == (HeaderNames{}) {
		style.Families = web.Standard
	}
	err := style.AddOwn(names.Limit, names.Remaining, names.Reset)
	return style, err
}
