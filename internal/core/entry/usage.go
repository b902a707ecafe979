package entry

import (
	"math"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/calendar"
)

// A Usage is what a key has spent under the quotas of one period.
type Usage struct {
	State algorithms.State
	Quota Quota // under which State was last charged; zero if it never was
}

// Life is how long from now u can matter to a decision. Only a calendar window does so after it has recovered.
func (u *Usage) Life(a algorithms.Algorithm, now int64) time.Duration {
	if windowEnd := u.State.Aux; IsCalendar(a) && windowEnd > 0 {
		return time.Duration(max(arithmetic.SaturatingAdd(windowEnd, calendar.Linger(u.Quota.Per))-now, 0))
	}
	return u.recoversIn(a, now)
}

func (u *Usage) recoversIn(a algorithms.Algorithm, now int64) time.Duration {
	at := max(now, u.State.At)
	if _, v := a.Decide(u.State, u.Quota.Plain(), algorithms.Request{Now: at}); v.ResetAfter > 0 {
		return arithmetic.SaturatingAdd(v.ResetAfter, at-now)
	}
	return 0
}

type converter interface {
	Convert(s algorithms.State, from, to algorithms.Quota) algorithms.State
}

// carryOver returns the state as it stands for another quota, and for how long: until
// the old one would have forgotten it, which is when a storage may drop it.
func (u *Usage) carryOver(a algorithms.Algorithm, q Quota, now int64) (_ algorithms.State, expiry time.Duration) {
	life := u.Life(a, now)
	if life == 0 {
		return algorithms.State{}, algorithms.Never
	}
	if c, ok := a.(converter); ok {
		return c.Convert(u.State, u.Quota.Plain(), q.Plain()), life
	}
	return u.State, life
}

func omitsUsed(v algorithms.Verdict) bool { return v.Used == 0 && v.ResetAfter > 0 }

// inferUsed is for a user's algorithm that reports only what remains. That may hide a debt,
// so it is asked again with more and more room, until something remains.
func inferUsed(a algorithms.Algorithm, s algorithms.State, q algorithms.Quota, now, remaining int64) int64 {
	const growth = 1 << 10
	capacity := algorithms.Capacity(a, q)
	for room := max(capacity, 1); remaining == 0 && room <= math.MaxInt/growth; {
		room *= growth
		if q.Burst = room; algorithms.Capacity(a, q) != room { // a larger burst is better, as it leaves the rate alone
			q.Limit, q.Burst = room, 0
		}
		_, v := a.Decide(s, q, algorithms.Request{Now: now})
		if v.Remaining != 0 {
			return max(int64(room)-v.Remaining, int64(capacity))
		}
	}
	return max(int64(capacity)-remaining, 0)
}

// Describe returns the verdict on u, which may be nil, under its own quota.
func (u *Usage) Describe(a algorithms.Algorithm, anchor time.Time, now int64) algorithms.Verdict {
	if u == nil {
		return algorithms.Verdict{}
	}
	q := u.Quota.Plain()
	q.Anchor, now = anchor, max(now, u.State.At)
	_, v := a.Decide(u.State, q, algorithms.Request{Now: now})
	if omitsUsed(v) {
		v.Used = inferUsed(a, u.State, q, now, v.Remaining)
	}
	return v
}

// UsedShare is the largest part of a limit that the key has used, from 0 to 1.
func (e *Entry) UsedShare(a algorithms.Algorithm, now int64) (share float64) {
	for u := range e.Usages {
		if used := u.Describe(a, time.Time{}, now).Used; used > 0 {
			share = max(share, min(float64(used)/float64(algorithms.Capacity(a, u.Quota.Plain())), 1))
		}
	}
	return share
}

// HasWindows reports whether all of a key's usage ends at one time, after which none of it is owed.
func HasWindows(a algorithms.Algorithm) bool {
	_, isFixed := a.(algorithms.FixedWindow)
	return isFixed || IsCalendar(a)
}
