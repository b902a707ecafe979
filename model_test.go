package ratelimiter_test

import (
	"math"
	"math/big"
	"slices"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

// A model is one period of one key, worked out the slow and obvious way: every hit is kept,
// fractions are exact, and waits are found by search. It shares nothing with
// the real arithmetic.
type model struct {
	algorithm    algorithms.Algorithm
	quota        algorithms.Quota // of the last charge
	blockedUntil int64

	hits    []*modelHit // since the key was last as good as new
	missing *big.Rat    // a token bucket's, at the last charge
	charged int64
}

type modelHit struct{ at, cost int64 }

func rat(n int64) *big.Rat { return big.NewRat(n, 1) }

func roundedUp(r *big.Rat) int {
	negated := new(big.Int).Neg(r.Num())
	if n := negated.Neg(negated.Div(negated, r.Denom())); n.Cmp(big.NewInt(math.MaxInt)) < 0 {
		return int(n.Int64())
	}
	return math.MaxInt
}

func capacity(q algorithms.Quota) int {
	if q.Burst > 0 {
		return q.Burst
	}
	return q.Limit
}

func (m *model) used(now int64, q algorithms.Quota) *big.Rat {
	used, per := new(big.Rat), int64(q.Per)
	if len(m.hits) == 0 || q != m.quota && m.used(now, m.quota).Sign() == 0 {
		return used
	}
	if m.algorithm == (algorithms.TokenBucket{}) {
		regained := new(big.Rat).Mul(rat(now-m.charged), big.NewRat(int64(q.Limit), per))
		if regained.Cmp(m.missing) < 0 {
			used.Sub(m.missing, regained)
		}
		return used
	}
	for _, h := range m.hits {
		var counts int64 // in parts of per
		switch m.algorithm.(type) {
		case algorithms.FixedWindow:
			if now-m.hits[0].at < per {
				counts = per
			}
		case algorithms.SlidingWindowLog:
			if now-h.at < per {
				counts = per
			}
		case algorithms.SlidingWindowCounter:
			counts = map[int64]int64{0: per, 1: per - now%per}[now/per-h.at/per]
		}
		used.Add(used, new(big.Rat).Mul(rat(h.cost), big.NewRat(counts, per)))
	}
	return used
}

func (m *model) remaining(now int64, q algorithms.Quota) int {
	left := new(big.Rat).Sub(rat(int64(capacity(q))), m.used(now, q))
	if left.Sign() < 0 || now < m.blockedUntil {
		return 0
	}
	return int(new(big.Int).Quo(left.Num(), left.Denom()).Int64())
}

// horizon is as far ahead as the model looks.
const horizon = 100 * year

// until is the shortest wait after which n would pass, or horizon.
func (m *model) until(now int64, q algorithms.Quota, n int) time.Duration {
	if m.remaining(now, q) >= n {
		return 0
	}
	fails, passes := time.Duration(0), horizon
	for passes-fails > 1 {
		if middle := fails + (passes-fails)/2; m.remaining(now+int64(middle), q) >= n {
			passes = middle
		} else {
			fails = middle
		}
	}
	return passes
}

func (m *model) result(now int64, q algorithms.Quota, retryAfter time.Duration) ratelimiter.Result {
	return ratelimiter.Result{
		Allowed: retryAfter == 0, RetryAfter: retryAfter, Blocked: now < m.blockedUntil,
		Limit: capacity(q), Remaining: m.remaining(now, q), Used: roundedUp(m.used(now, q)), ResetAfter: m.until(now, q, capacity(q)),
	}
}

func (m *model) moveTo(now int64, q algorithms.Quota) {
	if m.missing = m.used(now, q); m.missing.Sign() == 0 {
		m.hits = nil
	}
	m.quota, m.charged = q, now
}

func (m *model) charge(now int64, q algorithms.Quota, cost int64) *modelHit {
	m.moveTo(now, q)
	m.missing.Add(m.missing, rat(cost))
	m.hits = append(m.hits, &modelHit{now, cost})
	return m.hits[len(m.hits)-1]
}

func (m *model) earnedAgain(now int64, q algorithms.Quota, h *modelHit) bool {
	earned := new(big.Rat).Mul(rat(now-h.at), big.NewRat(int64(q.Limit), int64(q.Per)))
	return m.algorithm == (algorithms.TokenBucket{}) && earned.Cmp(rat(int64(capacity(q)))) >= 0
}

func (m *model) refund(now int64, q algorithms.Quota, h *modelHit, cost int64) {
	if len(m.hits) == 0 {
		return
	}
	if m.moveTo(now, q); slices.Contains(m.hits, h) && !m.earnedAgain(now, q, h) {
		h.cost -= cost
		m.missing.Sub(m.missing, rat(cost))
	}
}

// A keyModel is a key with all its periods, and its waiters.
type keyModel struct {
	algorithm    algorithms.Algorithm
	periods      map[time.Duration]*model
	blockedUntil int64
	waiters      []*modelWaiter // by priority, and then in the order they came
}

type modelWaiter struct {
	quota    algorithms.Quota
	cost     int
	priority int
	served   chan ratelimiter.Result
	at       int64 // when the model served it
}

func (k *keyModel) period(q algorithms.Quota) *model {
	if k.periods[q.Per] == nil {
		k.periods[q.Per] = &model{algorithm: k.algorithm}
	}
	k.periods[q.Per].blockedUntil = k.blockedUntil
	return k.periods[q.Per]
}

func (k *keyModel) owed(q algorithms.Quota) (sum int) {
	for _, w := range k.waiters {
		if w.quota.Per == q.Per {
			sum += w.cost
		}
	}
	return sum
}

// serve charges, in order, the waiters that fall due in a stretch of time, and returns them.
func (k *keyModel) serve(from, to int64) (served []*modelWaiter) {
	clocks := map[time.Duration]int64{}
	k.waiters = slices.DeleteFunc(k.waiters, func(w *modelWaiter) bool {
		at := max(from, clocks[w.quota.Per])
		if at <= to {
			at += int64(k.period(w.quota).until(at, w.quota, w.cost))
		}
		if clocks[w.quota.Per], w.at = at, at; at > to {
			return false
		}
		k.period(w.quota).charge(at, w.quota, int64(w.cost))
		served = append(served, w)
		return true
	})
	return served
}
