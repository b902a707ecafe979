package requestlimit_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/requestlimit"
)

// A job is the request of these tests.
type job struct {
	users    []string
	priority int
}

type (
	limit   = requestlimit.Limit[job]
	limits  = requestlimit.Limits[job]
	options = requestlimit.Options[job]
)

func by(users ...string) job { return job{users: users} }
func firstUser(j job) string { return j.users[0] }

func eachUser(j job) (map[string]job, error) {
	all := map[string]job{}
	for _, user := range j.users {
		all[user] = by(user)
	}
	return all, nil
}

func limiterOf(t *testing.T, template ratelimiter.Limiter) *ratelimiter.BucketLimiter {
	l, err := ratelimiter.New(template, ratelimiter.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func inTenMinutes(t *testing.T, n int) *ratelimiter.BucketLimiter {
	return limiterOf(t, algorithms.NewSlidingWindowLog(n, 10*time.Minute))
}

func newLimits(t *testing.T, opts options, list ...limit) *limits {
	ls, err := requestlimit.New(list, opts)
	require.NoError(t, err)
	return ls
}

func used(t *testing.T, l *ratelimiter.BucketLimiter, key string) int {
	r, err := l.GetOrAdd(key).Peek(t.Context())
	require.NoError(t, err)
	return r.Used
}

func TestARequestIsChargedToAllItsLimitsOrNone(t *testing.T) {
	all, each := inTenMinutes(t, 5), inTenMinutes(t, 1)
	ls := newLimits(t, options{}, limit{Limiter: all}, limit{Name: "user", Limiter: each, Key: firstUser})
	d := ls.Admit(t.Context(), by("ann"))
	assert.True(t, d.Allowed)
	assert.False(t, d.OverLimit())
	d = ls.Admit(t.Context(), by("ann"))
	d.Finish()
	assert.False(t, d.Allowed)
	assert.True(t, d.OverLimit())
	assert.Equal(t, []string{"user", "ann"}, []string{d.Name, d.Key})
	other, met := d.ResultOf("default")
	assert.True(t, met && other.Allowed)
	assert.Equal(t, 1, used(t, all, ""))
}

func TestAFailureToDecideIsNotOverTheLimit(t *testing.T) {
	l := inTenMinutes(t, 1)
	ls := newLimits(t, options{OnRefused: func(job, requestlimit.Decision) {}}, limit{Limiter: l})
	require.NoError(t, l.Close())
	d := ls.Admit(t.Context(), job{})
	assert.False(t, d.Allowed || d.OverLimit())
	assert.ErrorIs(t, d.Err, ratelimiter.ErrClosed)
}

func TestARequestIsChargedUnderAllItsKeys(t *testing.T) {
	l := inTenMinutes(t, 1)
	ls := newLimits(t, options{}, limit{Limiter: l, Key: firstUser, AllKeys: eachUser})
	assert.True(t, ls.Admit(t.Context(), by("ann", "bob", "ann")).Allowed)
	assert.False(t, ls.Admit(t.Context(), by("decoy", "bob", "other")).Allowed)
	assert.Zero(t, used(t, l, "decoy"))

	var many job
	for i := range requestlimit.MaxKeys + 1 {
		many.users = append(many.users, strconv.Itoa(i))
	}
	assert.ErrorIs(t, ls.Admit(t.Context(), many).Err, requestlimit.ErrAmbiguous)
	assert.True(t, ls.Admit(t.Context(), by(many.users[1:]...)).Allowed)
}

func TestAShadowReportsAnErrorOfAllKeysAndRefusesNobody(t *testing.T) {
	errUnreadable := errors.New("unreadable")
	var reported []requestlimit.Decision
	ls := newLimits(t, options{OnRefused: func(_ job, d requestlimit.Decision) { reported = append(reported, d) }},
		limit{Limiter: inTenMinutes(t, 1), Key: firstUser, Shadow: true, AllKeys: func(job) (map[string]job, error) { return nil, errUnreadable }})
	assert.True(t, ls.Admit(t.Context(), by("ann")).Allowed)
	require.Len(t, reported, 1)
	assert.True(t, reported[0].Allowed)
	assert.ErrorIs(t, reported[0].Err, errUnreadable)
}

func TestAHigherPriorityIsHeldForOneTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ls := newLimits(t, options{}, limit{
			Limiter: limiterOf(t, algorithms.NewTokenBucket(10, time.Second, 1)),
			Wait:    &ratelimiter.WaitBounds{MaxWait: time.Minute, MaxWaiting: 30}, Priority: func(j job) int { return j.priority },
		})
		var batch sync.WaitGroup
		for range 31 {
			batch.Go(func() { assert.True(t, ls.Admit(t.Context(), job{}).Allowed) })
			synctest.Wait()
		}
		began, held := time.Now(), false
		assert.True(t, ls.Admit(requestlimit.WithOnWait(t.Context(), func() { held = true }), job{priority: 1}).Allowed)
		assert.Equal(t, 100*time.Millisecond, time.Since(began))
		assert.True(t, held)
		batch.Wait()
	})
}

func TestSetCostGoesToTheFirstLimitWithoutAName(t *testing.T) {
	first, second, third := inTenMinutes(t, 5000), inTenMinutes(t, 5000), inTenMinutes(t, 5000)
	ls := newLimits(t, options{}, limit{Limiter: first, Cost: func(job) int { return 10 }}, limit{Limiter: second}, limit{Limiter: third, Name: "default"})
	d := ls.Admit(t.Context(), job{})
	requestlimit.SetCost(d.Attach(t.Context()), "default", 1234)
	d.Finish()
	assert.Equal(t, []int{1234, 1, 1234}, []int{used(t, first, ""), used(t, second, ""), used(t, third, "")})
}

func TestAHandlerFindsTheInnermostDecision(t *testing.T) {
	_, ok := requestlimit.FromContext(t.Context())
	assert.False(t, ok)
	ctx := t.Context()
	for _, name := range []string{"outer", "inner"} {
		d := newLimits(t, options{}, limit{Name: name, Limiter: inTenMinutes(t, 3)}).Admit(ctx, job{})
		ctx = context.WithoutCancel(d.Attach(ctx))
	}
	d, ok := requestlimit.FromContext(ctx)
	require.True(t, ok)
	assert.Equal(t, "inner", d.Name)
	assert.Equal(t, 2, d.Result.Remaining)
}

func TestDecideTakesChargesOfOnesOwn(t *testing.T) {
	rate, places := inTenMinutes(t, 5), limiterOf(t, algorithms.NewInFlight(1, time.Minute))
	policies := []*requestlimit.Policy{{Name: "places"}, {Name: "rate"}}
	decide := func() requestlimit.Decision {
		return requestlimit.Decide(t.Context(), []requestlimit.Charge{
			{Policy: policies[0], Key: "ann", Bucket: places.GetOrAdd("ann"), Cost: 1},
			{Policy: policies[1], Key: "ann", Bucket: rate.GetOrAdd("ann"), Cost: 2},
		})
	}
	first, second := decide(), decide()
	assert.Equal(t, []string{"rate", "places"}, []string{first.Name, second.Name})
	assert.Equal(t, []bool{true, false}, []bool{first.Allowed, second.Allowed})
	first.Finish()
	assert.True(t, decide().Allowed)
	assert.Equal(t, 4, used(t, rate, "ann"))
}

func TestMistakesInALimit(t *testing.T) {
	l, places := inTenMinutes(t, 1), limiterOf(t, algorithms.NewInFlight(1, time.Minute))
	for want, list := range map[string][]limit{
		`limit 2 ("b"): the limiter must not be nil`: {{Limiter: l}, {Name: "b"}},
		"already in use":             {{Limiter: l}, {Limiter: l}},
		"must not be negative":       {{Limiter: l, Block: -1}},
		"MaxBlock needs a Block":     {{Limiter: l, MaxBlock: time.Hour}},
		"no shorter":                 {{Limiter: l, Block: time.Hour, MaxBlock: time.Minute}},
		"cannot remember its blocks": {{Limiter: places, Block: time.Minute, MaxBlock: time.Hour}},
	} {
		_, err := requestlimit.New(list, options{})
		assert.ErrorContains(t, err, want)
	}
}
