package service

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/show"
	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
	"github.com/ratelimiter/ratelimiter/requestlimit"
	"github.com/ratelimiter/ratelimiter/storage/memory"
)

// A sampler chooses the lines to log, so that a flood cannot fill the disk. It passes 100 at
// once and then one a second. So that one loud key hides no other, it also passes
// up to 4 a second for keys that have had no such line for a minute.
type sampler struct {
	anyKey, quietKeys *rate.Limiter
	eachKey           *ratelimiter.BucketLimiter
	leftOut           atomic.Int64
}

func newSampler() *sampler {
	return &sampler{
		anyKey: rate.NewLimiter(1, 100), quietKeys: rate.NewLimiter(4, 100),
		eachKey: ratelimiter.NewBucketLimiter(algorithms.NewFixedWindow(1, time.Minute), time.Minute, memory.New(memory.Options{})),
	}
}

func (s *sampler) passes(key string) bool {
	now := time.Now()
	if s.anyKey.AllowN(now, 1) || s.quietKeys.TokensAt(now) >= 1 && s.eachKey.GetOrAdd(key).Allow() && s.quietKeys.AllowN(now, 1) {
		return true
	}
	s.leftOut.Add(1)
	return false
}

func (s *service) logLeftOutRegularly(ctx context.Context) {
	for ticks := time.Tick(10 * time.Second); ; s.logLeftOut() {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

func (s *service) logLeftOut() {
	if refusals, blocks := s.refusals.leftOut.Swap(0), s.blocks.leftOut.Swap(0); refusals+blocks > 0 {
		s.log.Info("lines were left out", "refusals", refusals, "blocks", blocks)
	}
}

// logRefusalsOf has a line for the rule that refused a request, or else for each shadow
// rule that would have. req is nil for a call of the JSON API.
func (s *service) logRefusalsOf(req *engine.Request, d *requestlimit.Decision) {
	charges := d.Charges()
	if !d.Allowed {
		r := d.Result
		// A result tells only of a block that it found, not of the one that it started.
		r.Blocked = r.Blocked || slices.ContainsFunc(charges, func(c requestlimit.Charge) bool {
			p := c.Policy
			return p.Name == d.Name && c.Key == d.Key && c.Err == nil && p.Count == nil && p.Block > 0 && r.RetryAfter >= p.Block
		})
		s.logRefusal("refused", req, charges, d.Name, d.Key, &r, d.Err)
		return
	}
	for i := range charges {
		if c := &charges[i]; !c.Allowed() {
			s.logRefusal("would have refused", req, charges, c.Policy.Name, c.Key, &c.Result, c.Err)
		}
	}
}

func (s *service) logRefusal(message string, req *engine.Request, charges []requestlimit.Charge, name, key string, r *ratelimiter.Result, err error) {
	if !s.refusals.passes(key) {
		return
	}
	attrs := []slog.Attr{slog.String("rule", name)}
	if req != nil {
		path, _, _ := strings.Cut(req.Path, "#")
		path = rulefile.LabelPath(path)
		if slices.ContainsFunc(charges, s.hasSecretFromPath) {
			path = "(holds the key)"
		}
		var client, id string
		if ip := s.engine.ClientOf(req).IP(); ip.IsValid() {
			client = ip.String()
		}
		if lines := req.Message.Lines("X-Request-Id"); len(lines) > 0 {
			id = lines[0]
		}
		attrs = append(attrs, slog.String("client", client), slog.String("method", shorten(req.Method)),
			slog.String("path", shorten(path)), slog.String("request_id", shorten(id)))
	}
	attrs = append(attrs, slog.String("key", labelOf(s.engine.Rule(name), key)))
	switch {
	case r.RetryAfter == algorithms.Never, errors.Is(err, ratelimiter.ErrCostTooLarge):
		attrs = append(attrs, slog.String("wait", "never"))
	case err != nil && r.RetryAfter == 0:
		attrs = append(attrs, slog.String("error", err.Error()))
	default:
		attrs = append(attrs, slog.String("wait", r.RetryAfter.Round(time.Millisecond).String()), slog.Bool("blocked", r.Blocked))
	}
	s.log.LogAttrs(context.Background(), slog.LevelInfo, message, attrs...)
}

// hasSecretFromPath finds a credential that is known by its parameter's name, and may not look like one.
func (s *service) hasSecretFromPath(c requestlimit.Charge) bool {
	rule := s.engine.Rule(c.Policy.Name)
	return rule != nil && rule.Key.Has(rulefile.Path) && strings.Contains(labelOf(rule, c.Key), "sha256:")
}

// labelOf names a key for people, and a credential only by its fingerprint. rule is nil if a reload has just removed it.
func labelOf(rule *rulefile.Rule, key string) string {
	if rule == nil {
		return ""
	}
	return shorten(rule.Key.Label(engine.KeyOf(key)))
}

// auditLabelOf is for the lines that are always logged. They show any key only by its fingerprint, unless keys were asked for.
func (s *service) auditLabelOf(rule *rulefile.Rule, key string) string {
	label := labelOf(rule, key)
	if s.logRefusals || show.IsFingerprint(label) || rule == nil || rule.Key.Is(rulefile.Global) {
		return label
	}
	return rulefile.Fingerprint(label)
}

// shorten bounds a client's own text, which slog then quotes.
func shorten(text string) string {
	const most = 200
	if len(text) > most {
		return strings.ToValidUTF8(text[:most], "") + "..."
	}
	return text
}

// blocked is the engine's OnBlock.
func (s *service) blocked(rule *rulefile.Rule, key string, d time.Duration, manual bool) {
	s.top.Blocked(rule, key, d, manual)
	if manual || s.blocks.passes(key) {
		s.log.Info("blocked", "rule", rule.Name, "key", s.auditLabelOf(rule, key), "for", d.String(), "manual", manual)
	}
}
