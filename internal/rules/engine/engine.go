// Package engine matches requests against a rule file and charges them. It is
// the one decision behind package rules and every mode of the service.
//
// Rules of one algorithm share a limiter, and each is only a quota and a prefix
// of its keys. So a rule costs no table or goroutine, and since no usage is kept
// with the rules, replacing them loses none.
package engine

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/backend"
	"github.com/ratelimiter/ratelimiter/internal/rules/route"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// An Engine enforces a rule file. It is safe for concurrent use.
type Engine struct {
	opts       ratelimiter.Options
	onDecision func(Decision)
	plan       atomic.Pointer[plan]

	mu sync.Mutex
	// limiters is nil once closed. Until then none is dropped, since requests
	// under way and the counts of an outage are in them.
	limiters map[limiterID]*ratelimiter.BucketLimiter
}

type limiterID struct {
	algorithm algorithms.Algorithm
	onFailure ratelimiter.FailurePolicy
}

// A plan is a file made ready to enforce. It never changes.
type plan struct {
	rules  []rule
	byName map[string]int
	index  route.Index
	trust  Trust
	exempt []netip.Prefix
}

type rule struct {
	*rulefile.Rule
	limiter *ratelimiter.BucketLimiter
	prefix  string // of its keys
}

// prefixLength is that of every rule's prefix. By it, a full memory storage tells
// the rules apart, so that a flood of one rule's keys hurts no other.
const prefixLength = 17

// New returns an Engine whose limiters have opts, but the file's failure policy.
// onDecision may be nil.
func New(file *rulefile.File, opts ratelimiter.Options, onDecision func(Decision)) (*Engine, error) {
	if opts.Storage == nil {
		opts.Storage = ratelimiter.NewInMemoryStorage()
	}
	opts.Storage = backend.Grouped{Storage: opts.Storage, GroupPrefix: prefixLength}
	opts.Name = "rules-" + opts.Name
	e := &Engine{opts: opts, onDecision: onDecision, limiters: map[limiterID]*ratelimiter.BucketLimiter{}}
	if err := e.Update(file); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

// Update replaces the rules. Each request sees the old ones or the new, never a mixture.
func (e *Engine) Update(file *rulefile.File) (err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.limiters == nil {
		return ratelimiter.ErrClosed
	}
	p := &plan{rules: make([]rule, len(file.Rules)), byName: make(map[string]int, len(file.Rules)), exempt: file.Exempt}
	if p.trust, err = newTrust(file.TrustedProxies); err != nil {
		return err
	}
	for i := range file.Rules {
		r := &file.Rules[i]
		limiter, err := e.limiterLocked(limiterID{r.Algorithm, file.OnFailure})
		if err != nil {
			return err
		}
		sum := sha256.Sum256([]byte(r.Identity))
		p.rules[i] = rule{r, limiter, base64.RawURLEncoding.EncodeToString(sum[:])[:prefixLength-1] + ":"}
		p.byName[r.Name] = i
		p.index.Add(r.Route, i)
	}
	e.plan.Store(p)
	return nil
}

func (e *Engine) limiterLocked(id limiterID) (*ratelimiter.BucketLimiter, error) {
	if l := e.limiters[id]; l != nil {
		return l, nil
	}
	// No key is held to this quota, but its Per is part of every stored key.
	template, err := algorithms.New(id.algorithm, algorithms.Quota{Limit: 1, Per: time.Second})
	if err != nil {
		return nil, err
	}
	opts := e.opts
	opts.OnFailure = id.onFailure
	l, err := ratelimiter.New(template, opts)
	if err == nil {
		e.limiters[id] = l
	}
	return l, err
}

// Close stops the limiters, and leaves the storage open.
func (e *Engine) Close() (err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, l := range e.limiters {
		err = errors.Join(err, l.Close())
	}
	e.limiters = nil
	return err
}

// Trust is the ways to find a client, given the file's trusted proxies.
type Trust struct {
	Proxies []netip.Prefix
	Direct  *web.Clients // when the peer is the client, or else one of Proxies
	Relayed *web.Clients // when the peer is known to speak for a client
}

var anyPeer = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}

func newTrust(proxies []netip.Prefix) (Trust, error) {
	direct, err := web.NewClients(web.ClientOptions{Trusted: proxies})
	if err != nil {
		return Trust{}, err
	}
	relayed, err := web.NewClients(web.ClientOptions{Trusted: slices.Concat(proxies, anyPeer)})
	return Trust{proxies, direct, relayed}, err
}
