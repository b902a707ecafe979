package ratelimiter_test

import (
	"encoding/json"
	"fmt"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/core/clock"
)

func at(t require.TestingT, wall, zone string) time.Time {
	location, err := time.LoadLocation(zone)
	require.NoError(t, err)
	moment, err := time.ParseInLocation("2006-01-02 15:04", wall, location)
	require.NoError(t, err)
	return moment
}

func windowEnd(q algorithms.Quota, now time.Time) time.Time {
	q.Limit = 1
	_, v := algorithms.CalendarWindow{}.Decide(algorithms.State{}, q, algorithms.Request{Now: now.UnixNano(), Cost: 1})
	return now.Add(v.ResetAfter)
}

func TestWhereCalendarWindowsEnd(t *testing.T) {
	const berlin, santiago = "Europe/Berlin", "America/Santiago"
	for name, c := range map[string]struct {
		per    time.Duration
		anchor time.Time
		from   string // in UTC
		ends   []string
	}{
		"midnight":      {algorithms.Day, time.Time{}, "2027-01-02 15:00", []string{"2027-01-03 00:00Z", "2027-01-04 00:00Z"}},
		"Mondays":       {algorithms.Week, time.Time{}, "2027-01-02 15:00", []string{"2027-01-04 00:00Z", "2027-01-11 00:00Z"}},
		"the 1st":       {algorithms.Month, time.Time{}, "2027-01-02 15:00", []string{"2027-02-01 00:00Z", "2027-03-01 00:00Z"}},
		"only a zone":   {algorithms.Year, time.Time{}.In(at(t, "2027-01-01 00:00", berlin).Location()), "2027-01-02 15:00", []string{"2028-01-01 00:00+01"}},
		"the 31st":      {algorithms.Month, at(t, "2026-01-31 09:00", berlin), "2028-01-01 00:00", []string{"2028-01-31 09:00+01", "2028-02-29 09:00+01", "2028-03-31 09:00+02", "2028-04-30 09:00+02"}},
		"before it":     {algorithms.Month, at(t, "2999-03-31 00:00", "UTC"), "2027-02-01 00:00", []string{"2027-02-28 00:00Z", "2027-03-31 00:00Z"}},
		"a leap day":    {algorithms.Year, at(t, "2024-02-29 00:00", "UTC"), "2026-06-01 00:00", []string{"2027-02-28 00:00Z", "2028-02-29 00:00Z"}},
		"23 hours":      {algorithms.Day, at(t, "2026-07-01 00:00", berlin), "2027-03-27 12:00", []string{"2027-03-28 00:00+01", "2027-03-29 00:00+02"}},
		"02:30 skipped": {algorithms.Day, at(t, "2026-07-01 02:30", berlin), "2027-03-27 12:00", []string{"2027-03-28 03:30+02", "2027-03-29 02:30+02"}},
		"02:30 twice":   {algorithms.Day, at(t, "2026-07-01 02:30", berlin), "2026-10-24 12:00", []string{"2026-10-25 02:30+02", "2026-10-26 02:30+01"}},
		"no midnight":   {algorithms.Day, at(t, "2024-01-01 00:00", santiago), "2024-09-07 12:00", []string{"2024-09-08 01:00-03", "2024-09-09 00:00-03"}},
		"no such day":   {algorithms.Day, at(t, "2011-01-01 00:00", "Pacific/Apia"), "2011-12-29 22:00", []string{"2011-12-31 00:00+14", "2012-01-01 00:00+14"}},
		"30 days":       {30 * day, at(t, "2027-03-01 00:00", berlin), "2027-01-31 00:00", []string{"2027-03-01 00:00+01", "2027-03-31 01:00+02"}},
		"7 hours":       {7 * time.Hour, at(t, "1500-01-01 00:00", "UTC"), "2027-01-01 00:00", []string{"2027-01-01 02:00Z", "2027-01-01 09:00Z"}},
	} {
		now, q := at(t, c.from, "UTC"), algorithms.Quota{Per: c.per, Anchor: c.anchor}
		for _, want := range c.ends {
			now = windowEnd(q, now)
			assert.Equal(t, want, now.In(c.anchor.Location()).Format("2006-01-02 15:04Z07"), name)
		}
	}
}

func TestCalendarWindowsTileTime(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		zone := rapid.SampledFrom([]string{"UTC", "Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Pacific/Apia", "Asia/Kathmandu"}).Draw(t, "zone")
		moment := rapid.Int64Range(1e18, 3e18)
		q := algorithms.Quota{
			Per:    rapid.SampledFrom([]time.Duration{algorithms.Day, algorithms.Week, algorithms.Month, algorithms.Year, 7, time.Minute, 30 * day}).Draw(t, "per"),
			Anchor: time.Unix(0, moment.Draw(t, "anchor")).In(at(t, "2000-01-01 00:00", zone).Location()),
		}
		require.True(t, windowEnd(q, q.Anchor.Add(-1)).Equal(q.Anchor), "a window starts at the anchor")
		now := time.Unix(0, moment.Draw(t, "now"))
		end := windowEnd(q, now)
		require.True(t, end.After(now))
		require.True(t, windowEnd(q, end.Add(-1)).Equal(end))
		require.InEpsilon(t, q.Per, windowEnd(q, end).Sub(end), 0.15)
	})
}

func TestAKeyHasItsOwnBillingDay(t *testing.T) {
	onBothPaths(t, func(w world) { // which begins on 1 January 2000
		l := w.limiter(algorithms.NewCalendarWindow(10, algorithms.Month, at(w, "1999-12-05 00:00", "UTC")), "plans")
		ownDay := func(key string, day int) ratelimiter.Bucket {
			return l.GetOrAdd(key).WithQuota(algorithms.Quota{Limit: 10, Per: algorithms.Month, Anchor: time.Date(1999, 3, day, 0, 0, 0, 0, time.UTC)})
		}
		assert.Equal(w, 4*day, take(w, l.GetOrAdd("a").WithQuota(algorithms.Quota{Limit: 20, Per: algorithms.Month}), 1).ResetAfter, "the template's")
		taken := take(w, ownDay("b", 31), 10)
		assert.Equal(w, 30*day, take(w, ownDay("b", 31), 1).RetryAfter)
		assert.Equal(w, 30*day, take(w, ownDay("b", 2), 1).RetryAfter, "a new anchor grants nothing")

		time.Sleep(30*day - 1)
		assert.False(w, ownDay("b", 31).Allow())
		time.Sleep(time.Nanosecond)
		assert.Equal(w, 29*day, take(w, ownDay("b", 31), 4).ResetAfter)
		require.NoError(w, l.GetOrAdd("b").Settle(w.Context(), taken, 0))
		assert.Equal(w, 6, peek(w, ownDay("b", 31)).Remaining, "last month's refund is void")

		_, err := ownDay("b", 31).WaitN(w.Context(), 7)
		require.NoError(w, err)
		assert.Equal(w, "2000-02-29 00:00:00", time.Now().UTC().Format(time.DateTime))
	})
}

func TestMovingAnAnchorGrantsNoExtraAllowance(t *testing.T) {
	onBothPaths(t, func(w world) { // which begins on 1 January 2000
		l := newLimiter(w, algorithms.NewCalendarWindow(1000, algorithms.Month, time.Time{}), ratelimiter.Options{Storage: w.storage, DeleteAfter: time.Hour})
		spendAll := func(key string, limit int, anchor time.Time) int {
			return take(w, l.GetOrAdd(key).WithQuota(algorithms.Quota{Limit: limit, Per: algorithms.Month, Anchor: anchor}), limit).Cost
		}
		granted := map[string][]string{}
		note := func(key string, n int) {
			if n > 0 {
				granted[key] = append(granted[key], time.Now().UTC().Format("Jan 2"))
			}
		}
		first, second := at(w, "1999-12-01 00:00", "UTC"), at(w, "1999-12-02 00:00", "UTC")
		note("moved once", spendAll("moved once", 500, first))
		note("rounded", spendAll("rounded", 1000, first.Add(999)))
		for range 70 {
			time.Sleep(12 * time.Hour) // so the janitor comes between a window's end and the next call
			note("moved once", spendAll("moved once", 1000, second))
			note("rounded", spendAll("rounded", 1000, first))
			note("moved daily", spendAll("moved daily", 1000, time.Now().Add(time.Hour)))
			time.Sleep(12 * time.Hour)
		}
		assert.Equal(w, map[string][]string{
			"moved once":  {"Jan 1", "Feb 1", "Mar 2"},
			"rounded":     {"Jan 1", "Jan 1", "Feb 1", "Mar 1"},
			"moved daily": {"Jan 1", "Jan 2", "Feb 3", "Mar 4"},
		}, granted)
	})
}

func TestATakeIsRefundedAcrossTheNewAnchorWithinItsWindow(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.bucket(algorithms.NewCalendarWindow(1000, algorithms.Month, time.Time{}))
		take(w, b, 1)
		moved := b.WithQuota(algorithms.Quota{Limit: 1000, Per: algorithms.Month, Anchor: at(w, "1999-12-15 00:00", "UTC")})
		for _, date := range []string{"2000-01-15 00:00", "2000-02-15 00:00"} { // in the old window, and in the joined one
			time.Sleep(time.Until(at(w, date, "UTC")) - time.Second)
			taken := take(w, moved, 900)
			time.Sleep(2 * time.Second)
			require.NoError(w, moved.Settle(w.Context(), taken, 5))
			assert.Equal(w, taken.Used-895, peek(w, moved).Used)
		}
	})
}

func TestWindowIsThePeriodThatHoldsATime(t *testing.T) {
	q := algorithms.Quota{Per: algorithms.Month, Anchor: at(t, "2026-01-31 00:00", "Europe/Berlin")}
	start, end := q.Window(at(t, "2026-02-28 00:00", "Europe/Berlin"))
	assert.Equal(t, "2026-02-28T00:00:00+01:00 2026-03-31T00:00:00+02:00", start.Format(time.RFC3339)+" "+end.Format(time.RFC3339))
	start, end = algorithms.Quota{}.Window(time.Now())
	assert.True(t, start.IsZero() && end.IsZero())
}

func TestATakeIsRefundedAfterItsKeysAnchorHasMoved(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.bucket(algorithms.NewCalendarWindow(10, algorithms.Month, time.Time{}))
		take(w, b, 1) // which fixes the window's end at 1 February
		moved := b.WithQuota(algorithms.Quota{Limit: 10, Per: algorithms.Month, Anchor: at(w, "1999-12-20 00:00", "UTC")})
		first, second := take(w, moved, 5), take(w, moved, 3)
		require.NoError(w, moved.Settle(w.Context(), first, 0))
		assert.Equal(w, 6, peek(w, moved).Remaining)

		time.Sleep(30 * day)
		last := take(w, moved, 2)
		time.Sleep(day)
		take(w, moved, 7)
		require.NoError(w, moved.Settle(w.Context(), second, 0))
		require.NoError(w, moved.Settle(w.Context(), last, 0))
		assert.Equal(w, 3, peek(w, moved).Remaining, "last month's refund is void")
	})
}

func TestACalendarTakeIsSettledAfterJSON(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.bucket(algorithms.NewCalendarWindow(10, algorithms.Day, at(w, "1999-07-01 00:00", "Europe/Berlin")))
		time.Sleep(22*time.Hour + 30*time.Minute) // by the anchor's summer offset, the day would be over
		var saved [2]ratelimiter.Result
		text, err := json.Marshal([]ratelimiter.Result{take(w, b, 4), take(w, b, 4)})
		require.NoError(w, err)
		require.NoError(w, json.Unmarshal(text, &saved))
		require.NoError(w, b.Settle(w.Context(), saved[0], 1))
		assert.Equal(w, 5, peek(w, b).Remaining)

		time.Sleep(time.Hour)
		take(w, b, 4)
		require.NoError(w, b.Settle(w.Context(), saved[1], 0))
		assert.Equal(w, 6, peek(w, b).Remaining)
	})
}

func TestProcessesWithOtherZoneDataGrantNoWindowTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := world{t, new(mapStorage)}
		var processes []ratelimiter.Bucket
		for _, offset := range []int{3600, 7200} {
			anchor := time.Date(1999, 1, 1, 0, 0, 0, 0, time.FixedZone("Somewhere", offset))
			processes = append(processes, w.limiter(algorithms.NewCalendarWindow(5, algorithms.Day, anchor), "quota").GetOrAdd("key"))
		}
		passed := 0
		for step := range 10*24*3 - 12 { // the tenth day is not over for either
			passed += allowed(processes[step/7%2], 6)
			time.Sleep(20 * time.Minute)
		}
		assert.Equal(t, 10*5, passed)
	})
}

func TestManyAnchorsTakeNoMoreAllocationsThanOne(t *testing.T) {
	l := newLimiter(t, algorithms.NewCalendarWindow(1000, algorithms.Year, time.Time{}), ratelimiter.Options{})
	buckets := make([]ratelimiter.Bucket, 70_000) // more than a table has numbers for quotas
	for i := range buckets {
		buckets[i] = l.GetOrAdd(fmt.Sprint(i)).WithQuota(algorithms.Quota{Limit: 500, Per: algorithms.Year, Anchor: time.Now().Add(-time.Duration(i) * time.Minute)})
		require.True(t, buckets[i].Allow())
	}
	assert.Zero(t, testing.AllocsPerRun(100, func() { buckets[len(buckets)-1].Allow() }))
}

func TestAnOutageIsWrittenBackToTheKeysOwnWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(mapStorage)
		bucket := func() ratelimiter.Bucket {
			l := newLimiter(t, algorithms.NewCalendarWindow(5, algorithms.Month, time.Time{}), ratelimiter.Options{Storage: s, Name: "a", OnError: func(error) {}})
			return l.GetOrAdd("key").WithQuota(algorithms.Quota{Limit: 5, Per: algorithms.Month, Anchor: at(t, "2000-01-10 00:00", "UTC")})
		}
		s.down.Store(true)
		assert.Equal(t, 5, allowed(bucket(), 9))
		s.down.Store(false)
		time.Sleep(day)
		assert.Equal(t, 8*day, take(t, bucket(), 1).RetryAfter)
	})
}

// steppableClock returns a function that sets the system's clock so far ahead of the monotonic one.
func steppableClock(t *testing.T) (setAhead func(time.Duration)) {
	original := clock.System
	t.Cleanup(func() { clock.System = original })
	clock.System = new(clock.SystemClock)
	return func(d time.Duration) {
		time.Sleep(time.Hour)
		clock.System.SetOffset(d)
	}
}

func TestACalendarWindowFollowsTheSystemClock(t *testing.T) {
	daily := algorithms.NewCalendarWindow(5, algorithms.Day, time.Time{})
	bubble(t, "a suspend past midnight", func(t *testing.T) {
		setAhead := steppableClock(t)
		opts := ratelimiter.Options{Storage: ratelimiter.NewInMemoryStorage()}
		b, fixed := newLimiter(t, daily, opts).GetOrAdd("key"), newLimiter(t, algorithms.NewFixedWindow(1, day), opts).GetOrAdd("key")
		yesterday := take(t, b, 5)
		assert.Equal(t, 1, allowed(fixed, 2)+allowed(b, 1000))

		setAhead(30 * time.Hour)
		assert.Equal(t, 5, allowed(b, 9))
		require.NoError(t, b.Settle(t.Context(), yesterday, 0))
		assert.Equal(t, 17*time.Hour, take(t, b, 1).RetryAfter)
		assert.False(t, fixed.Allow(), "a duration is still measured by the monotonic clock")
	})
	bubble(t, "a step back", func(t *testing.T) {
		setAhead := steppableClock(t)
		b := newLimiter(t, daily, ratelimiter.Options{}).GetOrAdd("key")
		take(t, b, 5)
		setAhead(-3 * time.Hour)
		time.Sleep(26*time.Hour - 1) // in which the janitor must leave the key alone
		assert.False(t, b.Allow())
		time.Sleep(time.Nanosecond)
		assert.Equal(t, 5, allowed(b, 9))
	})
}
