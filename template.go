package ratelimiter

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"time"

	"golang.org/x/time/rate"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// A Limiter is a template for the limiter that each key gets. It must be a
// [*rate.Limiter], an [*algorithms.Limiter] or a [Cloner]. Only its rule is
// taken, once; its own use, and later changes to it, do not count.
type Limiter interface{ Allow() bool }

// A Cloner is a hand-written template. Each key gets a Clone, whose Allow is
// called by one goroutine at a time, until the key has been idle for
// DeleteAfter. It needs a storage in this process: memory or ristretto.
//
// Only [Bucket.Allow] and a [Bucket.Take] of 1 work with it, and a [Result] has
// nothing but Allowed. The other verbs return [errors.ErrUnsupported].
type Cloner interface {
	Limiter
	Clone() Limiter
}

// unlimited is the quota of rate.Inf, under which nothing is charged.
var unlimited = algorithms.Quota{Limit: math.MaxInt, Per: unlimitedPer}

const unlimitedPer = time.Nanosecond

// spaceOf works out the template's rule, and its identity in a storage.
func spaceOf(template Limiter, name string) (space backend.Space, err error) {
	if isNil(template) {
		return space, errors.New("ratelimiter: template must not be nil")
	}
	var kind string
	var per time.Duration
	switch t := template.(type) {
	case *rate.Limiter:
		if space.Quota, err = quotaOfRate(t.Limit(), t.Burst()); err != nil {
			return space, err
		}
		// A rate is so many a second, whatever fraction that comes to.
		space.Algorithm, per = algorithms.TokenBucket{}, time.Second
	case *algorithms.Limiter:
		if t.Algorithm() == nil {
			return space, errors.New("ratelimiter: template is an empty algorithms.Limiter; make it with algorithms.New")
		}
		space.Algorithm, space.Quota, per = t.Algorithm(), backend.Normal(t.Algorithm(), t.Quota()), t.Quota().Per
	case Cloner:
		kind = fmt.Sprintf("%T", t)
	default:
		return space, fmt.Errorf("ratelimiter: template of type %T cannot be copied for each key; give it a method Clone() ratelimiter.Limiter, or use a *rate.Limiter or an *algorithms.Limiter", t)
	}
	if space.Algorithm != nil {
		kind = space.Algorithm.Name()
	}
	identity := algorithms.Quota{Per: per}
	if space.Private = name == ""; space.Private {
		identity = space.Quota
		identity.Burst = backend.Capacity(identity)
	}
	space.Prefix = backend.Prefix(kind, name, identity)
	return space, nil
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
