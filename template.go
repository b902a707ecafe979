package ratelimiter

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"
	"time"

	"golang.org/x/time/rate"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// A Limiter is a template: the limiter that each key gets a copy of. It must be a
// [*rate.Limiter], an [*algorithms.Limiter] or a [Cloner]. Its settings are read once.
// Calls on the template itself, and later changes to it, affect no key.
type Limiter interface{ Allow() bool }

// A Cloner is a hand-written template. Each key gets a Clone, whose Allow is
// called by one goroutine at a time, until the key has been idle for DeleteAfter.
//
// Memory and ristretto hold any clone. Every other storage needs it to implement
// [encoding.BinaryMarshaler] and [encoding.BinaryUnmarshaler]. There a call
// unmarshals the key's state into a new clone, calls Allow, and stores the state,
// and does all that again if another process wrote first. So Allow should change
// nothing but the clone.
//
// Only [Bucket.Allow] and a [Bucket.Take] of 1 work with it, and a [Result] has
// nothing but Allowed. The other methods return [errors.ErrUnsupported].
type Cloner interface {
	Limiter
	Clone() Limiter
}

// unlimited is the quota of rate.Inf, under which nothing is charged.
var unlimited = algorithms.Quota{Limit: math.MaxInt, Per: time.Nanosecond}

// namespaceOf works out the template's rule, and its identity in a storage.
func namespaceOf(template Limiter, opts *Options) (*backend.Namespace, error) {
	if isNil(template) {
		return nil, errors.New("ratelimiter: template must not be nil")
	}
	ns := &backend.Namespace{Unnamed: opts.Name == ""}
	var kind string
	var quota, identity algorithms.Quota
	switch t := template.(type) {
	case *rate.Limiter:
		var err error
		if quota, err = quotaOfRate(t.Limit(), t.Burst()); err != nil {
			return nil, err
		}
		// A rate is so many a second, whatever fraction that comes to.
		ns.Algorithm, identity.Per = algorithms.TokenBucket{}, time.Second
	case *algorithms.Limiter:
		if t.Algorithm() == nil {
			return nil, errors.New("ratelimiter: template is an empty algorithms.Limiter; make it with algorithms.New")
		}
		ns.Algorithm, identity.Per = t.Algorithm(), t.Quota().Per
		quota = entry.Normalize(t.Algorithm(), t.Quota())
		if entry.IsCalendar(ns.Algorithm) {
			ns.Anchor = quota.Anchor
		}
		quota.Anchor = ns.Anchor
	case Cloner:
		kind = fmt.Sprintf("%T", t)
		ns.Cloner = &entry.Cloner{Idle: cmp.Or(opts.DeleteAfter, time.Hour), Clone: func() (entry.Clone, error) {
			if clone := t.Clone(); clone != nil {
				return clone, nil
			}
			return nil, fmt.Errorf("ratelimiter: Clone of %T returned nil", t)
		}}
	default:
		return nil, fmt.Errorf("ratelimiter: template of type %T cannot be copied for each key; give it a method Clone() ratelimiter.Limiter, or use a *rate.Limiter or an *algorithms.Limiter", t)
	}
	if ns.Algorithm != nil {
		kind = ns.Algorithm.Name()
	}
	if ns.Unnamed {
		identity = quota
		identity.Burst = entry.QuotaOf(&quota).Tokens()
	}
	ns.Quota, ns.Prefix = entry.TemplateQuota(quota), backend.Prefix(kind, opts.Name, identity)
	return ns, nil
}

// isNil also sees a nil pointer inside an interface.
func isNil[T any](v T) bool {
	value := reflect.ValueOf(v)
	return !value.IsValid() || value.Kind() == reflect.Pointer && value.IsNil()
}

func quotaOfRate(r rate.Limit, burst int) (algorithms.Quota, error) {
	switch {
	case math.IsNaN(float64(r)) || r < 0:
		return algorithms.Quota{}, fmt.Errorf("ratelimiter: template's rate must be zero or more, got %v", r)
	case burst < 0:
		return algorithms.Quota{}, fmt.Errorf("ratelimiter: template's burst must not be negative, got %d", burst)
	case r >= rate.Inf:
		return unlimited, nil
	case burst == 0: // nothing fits; in a Quota it would mean "as Limit"
		return algorithms.Quota{Per: time.Second}, nil
	}
	limit, per := fraction(float64(r))
	return algorithms.Quota{Limit: limit, Per: per, Burst: burst}, nil
}

// fraction finds the whole numbers that a float rate was most likely made from.
func fraction(r float64) (limit int, per time.Duration) {
	if r >= math.MaxInt32 {
		for per = time.Second; r >= math.MaxInt && per > 1; per /= 10 {
			r /= 10
		}
		if r >= math.MaxInt {
			return math.MaxInt, per
		}
		return int(r), per
	}
	if r == math.Trunc(r) {
		return int(r), time.Second
	}
	for _, unit := range []time.Duration{time.Second, time.Millisecond, time.Nanosecond} {
		if units := math.Round(1e9 / r / float64(unit)); units*float64(unit) < math.MaxInt64 {
			if every := time.Duration(units) * unit; rate.Every(every) == rate.Limit(r) {
				return 1, every
			}
		}
	}
	// The convergents of a continued fraction are the best in numbers so small.
	p0, q0, p, q := 1.0, 0.0, math.Floor(r), 1.0
	for rest := r - p; p/q != r && rest > 0; {
		term := math.Floor(1 / rest)
		rest = 1/rest - term
		p1, q1 := term*p+p0, term*q+q0
		if p1 > math.MaxInt32 || q1*1e9 >= math.MaxInt64 {
			break
		}
		p0, q0, p, q = p, q, p1, q1
	}
	return int(p), time.Duration(q) * time.Second
}
