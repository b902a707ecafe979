package engine

import (
	"cmp"
	"net/http"
	"net/netip"
	"slices"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// A Request is what the rules need to know, whichever server received it.
type Request struct {
	Method, Host string // if empty, each rule's counts as matched
	Path, Query  string // as they were sent
	HasBody      bool
	Message      Message

	// Caller, unless empty, is the key that a backend gave. It stands in for any
	// that a rule cannot find, where otherwise the client's address does.
	Caller string

	// AnyHostArrives means that nothing routes by host, so a client could name any. A host
	// that the file names nowhere then counts as matched.
	AnyHostArrives bool

	Section string // unless empty, only its rules apply
	Rule    string // unless empty, only it applies, whatever the host and route

	// Each of these may be nil.
	User, Plan func() string            // in place of their headers
	PathValue  func(name string) string // the router's own reading of a parameter, or ""

	// OnCharge is called for each charge before any is made. rule is its index in the file.
	OnCharge func(rule int, key string, quota algorithms.Quota, cost int)
}

// A Message is the part of a request that is read only when a rule needs it.
type Message interface {
	Lines(canonicalName string) []string
	BodyValues(field string) ([]string, error) // none if the body is not at hand
	Client(*Trust) web.Address                 // the zero Address if it is not known
	Trusted(*Trust) bool                       // its sender is no client, and so may name a plan
}

// RequestOf describes a request that a client sent to a net/http server.
func RequestOf(r *http.Request) Request {
	return Request{
		Method: web.Method(r.Method), Host: r.Host, Path: cmp.Or(r.URL.RawPath, r.URL.EscapedPath()), Query: r.URL.RawQuery,
		HasBody: r.ContentLength != 0, Message: direct{r},
	}
}

type direct struct{ r *http.Request }

func (d direct) Lines(name string) []string                { return d.r.Header[name] }
func (d direct) BodyValues(field string) ([]string, error) { return web.BodyValues(d.r, field) }
func (d direct) Client(t *Trust) web.Address               { return t.Direct.Of(d.r) }
func (d direct) Trusted(t *Trust) bool                     { return t.Direct.Trusts(web.ParseAddress(d.r.RemoteAddr)) }

// Trust is the ways to find a client, given the file's trusted proxies.
type Trust struct {
	Proxies []netip.Prefix
	Direct  *web.Clients // when the peer is the client, or else one of Proxies
	Relayed *web.Clients // when the peer is known to speak for a client
}

var anyPeer = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}

func newTrust(file *rulefile.File) (Trust, error) {
	relayed, err := web.NewClients(web.ClientOptions{Trusted: slices.Concat(file.TrustedProxies, anyPeer)})
	return Trust{file.TrustedProxies, file.Clients, relayed}, err
}
