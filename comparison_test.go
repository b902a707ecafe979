package ratelimiter_test

import (
	"context"
	"math"
	"slices"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

// A comparison does the same random things to a real key and to its model.
type comparison struct {
	*rapid.T
	ctx       context.Context
	tick      time.Duration // all sleeps are whole ones
	nextQuota func() algorithms.Quota

	buckets []ratelimiter.Bucket
	sweep   func()

	model    *keyModel
	quota    algorithms.Quota
	receipts []receipt
}

type receipt struct {
	ratelimiter.Result
	quota algorithms.Quota
	hit   *modelHit
}

func newComparison(t *rapid.T, a algorithms.Algorithm, tick time.Duration, nextQuota func() algorithms.Quota) *comparison {
	c := &comparison{T: t, ctx: context.Background(), tick: tick, nextQuota: nextQuota, quota: nextQuota()}
	c.model = &keyModel{algorithm: a, periods: map[time.Duration]*model{}}
	c.buckets, c.sweep = views(t, a, c.quota)
	return c
}

func now() int64 { return time.Now().UnixNano() }

func (c *comparison) bucket(q algorithms.Quota) ratelimiter.Bucket {
	return c.buckets[rapid.IntRange(0, len(c.buckets)-1).Draw(c.T, "view")].WithQuota(q)
}

func (c *comparison) cost(q algorithms.Quota) int {
	return rapid.IntRange(1, capacity(q)).Draw(c.T, "cost")
}

func (c *comparison) run(withWaiters bool) {
	steps := []func(){c.take, c.take, c.take, c.spend, c.takeAll, c.waitAll, c.sleep, c.sleep, c.sleepToTheEdge, c.settle, c.settle, c.block, c.changeQuota, c.changeQuota, c.sweep, c.peek, c.reset}
	if withWaiters {
		c.buckets = c.buckets[:1] // a queue is one limiter's
		steps = append([]func(){c.wait, c.wait}, steps...)
	}
	for _, step := range rapid.SliceOfN(rapid.IntRange(0, len(steps)-1), 10, 40).Draw(c.T, "steps") {
		steps[step]()
		// Time cannot tell a take from one made at the same instant after the key had recovered.
		c.receipts = slices.DeleteFunc(c.receipts, func(r receipt) bool {
			m := c.model.period(r.quota)
			return r.At == now() && m.used(now(), m.quota).Sign() == 0
		})
		c.pass(0)
	}
	for len(c.model.waiters) > 0 {
		c.pass(time.Hour)
	}
}

// pass lets time go by, in which each waiter must be served when the model says, and no other.
func (c *comparison) pass(d time.Duration) {
	served := c.model.serve(now(), now()+int64(max(d, 0)))
	time.Sleep(d)
	synctest.Wait()
	for _, w := range served {
		require.Len(c, w.served, 1)
		require.Equal(c, w.at, (<-w.served).At)
	}
	for _, w := range c.model.waiters {
		require.Empty(c, w.served)
	}
}

// fits tells whether a take would pass, beside the waiters.
func (c *comparison) fits(q algorithms.Quota, n int) bool {
	return c.model.period(q).remaining(now(), q) >= n+c.model.owed(q)
}

func (c *comparison) charge(q algorithms.Quota, n int, got ratelimiter.Result) {
	c.receipts = append(c.receipts, receipt{got, q, c.model.period(q).charge(now(), q, int64(n))})
}

// agree checks the answer to a call for n, after the model has been charged for it.
func (c *comparison) agree(q algorithms.Quota, n int, allowed bool, got ratelimiter.Result) {
	m := c.model.period(q)
	want := m.result(now(), q, 0)
	if want.Allowed = allowed; !allowed {
		want.RetryAfter = m.until(now(), q, n)
	}
	got.RetryAfter, got.ResetAfter = min(got.RetryAfter, horizon), min(got.ResetAfter, horizon)
	if owed := c.model.owed(q); owed > 0 {
		want.Remaining = max(want.Remaining-owed, 0)
		require.GreaterOrEqual(c, got.RetryAfter, want.RetryAfter)
		if want.RetryAfter, want.ResetAfter = got.RetryAfter, got.ResetAfter; !allowed && n+owed <= capacity(q) {
			want.RetryAfter = m.until(now(), q, n+owed)
		}
	}
	got.Per, got.Cost, got.At, got.ID, got.Owner, got.Quota = 0, 0, 0, 0, 0, algorithms.Quota{}
	require.Equal(c, want, got)
}

func (c *comparison) take() {
	n := c.cost(c.quota)
	fits, got := c.fits(c.quota, n), take(c, c.bucket(c.quota), n)
	if fits {
		c.charge(c.quota, n, got)
	}
	c.agree(c.quota, n, fits, got)
}

func (c *comparison) spend() {
	n := c.cost(c.quota)
	got, err := c.bucket(c.quota).Spend(c.ctx, n)
	require.NoError(c, err)
	c.charge(c.quota, n, got)
	c.agree(c.quota, n, true, got)
}

func (c *comparison) peek() { c.agree(c.quota, 1, c.fits(c.quota, 1), peek(c, c.bucket(c.quota))) }

// drawCharges returns up to three charges, each in a period of its own.
func (c *comparison) drawCharges() (quotas []algorithms.Quota, charges []ratelimiter.Charge) {
	for range 3 {
		if q := c.nextQuota(); !slices.ContainsFunc(quotas, func(other algorithms.Quota) bool { return other.Per == q.Per }) {
			quotas, charges = append(quotas, q), append(charges, ratelimiter.Charge{Bucket: c.bucket(q), Cost: c.cost(q)})
		}
	}
	return quotas, charges
}

func (c *comparison) takeAll() {
	quotas, charges := c.drawCharges()
	var fits []bool
	for i, q := range quotas {
		fits = append(fits, c.fits(q, charges[i].Cost))
	}
	got, err := ratelimiter.TakeAll(c.ctx, charges...)
	require.NoError(c, err)
	for i, q := range quotas {
		if !slices.Contains(fits, false) {
			c.charge(q, charges[i].Cost, got[i])
		}
		c.agree(q, charges[i].Cost, fits[i], got[i])
	}
}

func (c *comparison) waitAll() {
	quotas, charges := c.drawCharges()
	var wait time.Duration
	for i, q := range quotas {
		wait = max(wait, c.model.period(q).until(now(), q, charges[i].Cost))
	}
	if len(c.model.waiters) > 0 || wait > year || wait%c.tick != 0 {
		return
	}
	began := time.Now()
	got, err := ratelimiter.WaitAll(c.ctx, charges...)
	require.NoError(c, err)
	require.Equal(c, wait, time.Since(began))
	for i, q := range quotas {
		c.charge(q, charges[i].Cost, got[i])
		c.agree(q, charges[i].Cost, true, got[i])
	}
}

func (c *comparison) wait() {
	w := &modelWaiter{quota: c.quota, cost: c.cost(c.quota), served: make(chan ratelimiter.Result, 1)}
	w.priority = rapid.IntRange(0, 2).Draw(c.T, "priority")
	b := c.bucket(w.quota).WithPriority(w.priority)
	c.model.waiters = append(c.model.waiters, w)
	slices.SortStableFunc(c.model.waiters, func(a, b *modelWaiter) int { return b.priority - a.priority })
	go func() {
		r, _ := b.WaitN(c.ctx, w.cost)
		w.served <- r
	}()
}

func (c *comparison) sleep() { c.pass(drawDuration(c.T, 0, c.quota.Per/c.tick) * c.tick) }

func (c *comparison) sleepToTheEdge() {
	wait := c.model.period(c.quota).until(now(), c.quota, c.cost(c.quota))
	c.pass(min(wait, year).Truncate(c.tick) - drawDuration(c.T, 0, 1)*c.tick)
}

func (c *comparison) settle() {
	if len(c.receipts) == 0 {
		return
	}
	i := rapid.IntRange(0, len(c.receipts)-1).Draw(c.T, "receipt")
	r := c.receipts[i]
	c.receipts = slices.Delete(c.receipts, i, i+1)
	actual := rapid.IntRange(0, r.Cost+min(r.Cost, math.MaxInt-r.Cost)).Draw(c.T, "actual")
	require.NoError(c, c.bucket(c.quota).Settle(c.ctx, r.Result, actual))
	m, q := c.model.period(r.quota), r.quota
	if m.used(now(), m.quota).Sign() > 0 {
		q = m.quota // a settlement does not change the quota that its period is under
	}
	if actual > r.Cost {
		m.charge(now(), q, int64(actual-r.Cost))
	} else if actual < r.Cost && (q == r.quota || !m.earnedAgain(now(), r.quota, r.hit)) {
		m.refund(now(), q, r.hit, int64(r.Cost-actual))
	}
}

func (c *comparison) block() {
	d := drawDuration(c.T, 0, c.quota.Per/c.tick) * c.tick
	require.NoError(c, c.bucket(c.quota).Block(c.ctx, d))
	c.model.blockedUntil = max(c.model.blockedUntil, now()+int64(d))
}

func (c *comparison) changeQuota() { c.quota = c.nextQuota() }

func (c *comparison) reset() {
	require.NoError(c, c.bucket(c.quota).Reset(c.ctx))
	clear(c.model.periods)
	c.model.blockedUntil, c.receipts = 0, nil
}
