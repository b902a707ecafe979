package engine

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// A Request is what the rules need to know, whichever server received it.
type Request struct {
	Method, Host string // if empty, each rule's counts as matched
	Target       string // as it was sent
	Message      Message

	// Caller, unless empty, is the key that a backend gave. It stands in for any
	// that a rule cannot find, where otherwise the client's address does.
	Caller string

	User func() string // unless nil, takes the place of the user's header

	Section string // unless empty, only its rules apply
	Rule    string // unless empty, only it applies, whatever the host and path
}

// A Message is the part of a request that is read only when a rule needs it.
type Message interface {
	Header(canonical string) string
	Client(*Trust) web.Address // the zero Address if it is not known
}

// match returns the numbers of the rules that apply, using the room in buffer.
func (p *plan) match(buffer []int, req *Request) []int {
	if req.Rule == "" {
		buffer = p.index.Match(buffer, req.Host, req.Target)
	} else if i, ok := p.byName[req.Rule]; ok {
		buffer = append(buffer, i)
	}
	return slices.DeleteFunc(buffer, func(i int) bool {
		r := &p.rules[i]
		return req.Section != "" && req.Section != r.Section ||
			req.Method != "" && r.Methods != nil && !slices.Contains(r.Methods, web.Method(req.Method))
	})
}

// account returns the allowance that req draws on under r.
func (p *plan) account(r *rule, req *Request) (a Account) {
	key, quota := p.key(r.Key, req), r.Quota
	if key != "" {
		if override, ok := r.Overrides[key]; ok {
			quota = override
		}
		key = web.Keyed(key)
	} else if r.Key.Source != rulefile.Global {
		key = web.Keyless(rulefile.ClientKey(req.Message.Client(&p.trust)))
	}
	return Account{r.limiter.GetOrAdd(r.prefix + key).WithQuota(quota), r}
}

// key returns "" if the request lacks the rule's key, or the rule has none.
func (p *plan) key(k rulefile.Key, req *Request) (own string) {
	switch k.Source {
	case rulefile.Global:
		return ""
	case rulefile.Caller:
		if req.Caller == "" {
			own = rulefile.ClientKey(req.Message.Client(&p.trust))
		}
	case rulefile.IP:
		client := req.Message.Client(&p.trust)
		known := client.IP().IsValid() || req.Caller == ""
		if !known {
			client, known = rulefile.ParseClient(req.Caller)
		}
		if known {
			own = rulefile.ClientKey(client)
		}
	case rulefile.BasicAuth:
		own, _, _ = (&http.Request{Header: http.Header{"Authorization": {req.Message.Header("Authorization")}}}).BasicAuth()
	case rulefile.Header, rulefile.User:
		switch {
		case k.Source == rulefile.User && req.User != nil:
			own = req.User()
		case k.Header == "Host":
			own = web.Host(req.Host)
		default:
			own = req.Message.Header(k.Header)
		}
	}
	return cmp.Or(own, req.Caller)
}
