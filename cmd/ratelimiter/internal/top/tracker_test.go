package top

import (
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
	"github.com/ratelimiter/ratelimiter/requestlimit"
)

// A rig is a Tracker that hears from an engine with one rule, "a".
type rig struct {
	*Tracker
	t      testing.TB
	engine *engine.Engine
	rule   *rulefile.Rule
	prefix string // of the rule's keys
}

func newRig(t testing.TB, fields string) *rig {
	file, err := rulefile.Read("test", strings.NewReader(`{"routes": [{"name": "a", "route": "/", "limit": 1, `+fields+`}]}`))
	require.NoError(t, err)
	r := &rig{Tracker: NewTracker(), t: t, rule: &file.Rules[0]}
	r.engine, err = engine.New(file, ratelimiter.Options{}, engine.Hooks{
		OnDecision: func(rule *rulefile.Rule, key string, result ratelimiter.Result, _ error) {
			if !result.Allowed {
				r.Refused(rule, key, &result)
			}
		},
		OnBlock: r.Blocked,
	})
	require.NoError(t, err)
	t.Cleanup(func() { r.engine.Close() })
	r.prefix = strings.TrimSuffix(r.charge("k").Key, "k")
	return r
}

const daily = `"interval": "24h"`

func (r *rig) charge(key string) *requestlimit.Charge {
	c, err := r.engine.Charge(engine.Account{Rule: "a", Key: key})
	require.NoError(r.t, err)
	return &c
}

func (r *rig) take(key string, times int) {
	for range times {
		_, err := r.engine.TakeAll(r.t.Context(), []requestlimit.Charge{*r.charge(key)})
		require.NoError(r.t, err)
	}
}

func (r *rig) refuse(key string, times int) {
	for range times {
		r.Refused(r.rule, r.prefix+key, &ratelimiter.Result{})
	}
}

func (r *rig) shown() Rule {
	if rules := r.Report(r.t.Context(), r.engine).Rules; len(rules) > 0 {
		return rules[0]
	}
	return Rule{}
}

func TestAnOffenderShowsInAFloodThatBeganBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, daily)
		for i := range 1_000_000 {
			if r.refuse(strconv.Itoa(i), 1); i >= 500_000 && i%400 == 0 {
				r.refuse("mallory", 1)
			}
		}
		refused := r.shown().Refused
		require.Len(t, refused, maxRefused)
		assert.Equal(t, "mallory", refused[0].Key)
		assert.InDelta(t, 1240, refused[0].Refusals, 10, "of 1,250")
		assert.EqualValues(t, 1, refused[1].Refusals)
	})
}

func TestCountsFade(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, daily)
		r.refuse("earlier", 100)
		time.Sleep(2 * halfLife)
		r.refuse("later", 30)
		refused := r.shown().Refused
		assert.Equal(t, "later 30, earlier 25", fmt.Sprintf("%s %d, %s %d", refused[0].Key, refused[0].Refusals, refused[1].Key, refused[1].Refusals))

		time.Sleep(time.Hour)
		assert.Zero(t, r.shown())
		assert.Zero(t, r.lists["a"].size)
	})
}

func TestABlockShowsItsOwnEndAndNotThatOfTheWait(t *testing.T) {
	for _, algorithm := range []string{"TokenBucket", "FixedWindow", "SlidingWindowLog", "SlidingWindowCounter", "CalendarWindow", "InFlight"} {
		synctest.Test(t, func(t *testing.T) {
			fields := `"block": "1m", "algorithm": "` + algorithm + `"`
			if algorithm != "InFlight" {
				fields += ", " + daily
			}
			r := newRig(t, fields)
			r.take("by the rule", 3)
			r.take("elsewhere", 1)
			require.NoError(t, r.charge("elsewhere").Bucket.Block(t.Context(), time.Minute))
			r.take("elsewhere", 1)

			blocked := r.shown().Blocked
			require.Len(t, blocked, 2, algorithm)
			for _, key := range blocked {
				assert.Equal(t, time.Minute, time.Until(key.Until), algorithm)
				assert.False(t, key.Estimated, algorithm)
			}
			require.NoError(t, r.charge("elsewhere").Bucket.Reset(t.Context()))
			assert.Len(t, r.shown().Blocked, 1, algorithm)
			time.Sleep(time.Minute)
			assert.Empty(t, r.shown().Blocked, algorithm)
		})
	}
}

func TestABlockThatTheStorageCannotConfirm(t *testing.T) {
	r := newRig(t, daily)
	require.NoError(t, r.engine.Block(t.Context(), r.charge("here"), time.Hour))
	require.NoError(t, r.charge("elsewhere").Bucket.Block(t.Context(), time.Hour))
	r.take("elsewhere", 1)
	require.NoError(t, r.engine.Close())
	blocked := r.shown().Blocked
	require.Len(t, blocked, 2)
	assert.False(t, blocked[0].Estimated)
	assert.True(t, blocked[1].Estimated)
}

func TestAFloodOfBlocksHidesNeitherAnOperatorsNorAnOffenders(t *testing.T) {
	r := newRig(t, daily+`, "block": "1h"`)
	require.NoError(t, r.engine.Block(t.Context(), r.charge("first"), time.Minute))
	for i := range 3 * listSize {
		r.take(strconv.Itoa(i), 3)
	}
	r.take("mallory", 10)
	require.NoError(t, r.engine.Block(t.Context(), r.charge("last"), time.Minute))

	shown := r.shown()
	require.Len(t, shown.Blocked, maxBlocked)
	assert.True(t, shown.MoreBlocked)
	assert.ElementsMatch(t, []string{"first", "last", "mallory"}, []string{shown.Blocked[0].Key, shown.Blocked[1].Key, shown.Blocked[2].Key})
}

func TestAnIDOutlivesAFlood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, daily)
		r.refuse("alice", 1)
		id := r.shown().Refused[0].Reset.ID
		for i := range 14 * 60 {
			for j := range 10 {
				r.refuse(fmt.Sprint(i, j), 2)
			}
			time.Sleep(time.Second)
		}
		assert.NotContains(t, fmt.Sprint(r.shown()), "alice")
		assert.Equal(t, r.prefix+"alice", r.KeyOf("a", id))
		time.Sleep(keptFor)
		r.shown()
		assert.Empty(t, r.KeyOf("a", id))
	})
}

func heap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestMemoryIsBounded(t *testing.T) {
	r, long, before := newRig(t, daily), strings.Repeat("@", 64<<10), heap()
	r.refuse("mallory", 5)
	for i := range 100_000 {
		key := strconv.Itoa(i)
		if i%100 == 0 {
			key += long
		}
		r.Refused(r.rule, r.prefix+key, &ratelimiter.Result{Blocked: true, RetryAfter: time.Hour})
	}
	r.refuse(long, 4)
	refused := r.shown().Refused
	assert.Equal(t, []string{"mallory", long[:maxLabel] + "..."}, []string{refused[0].Key, refused[1].Key})
	assert.Less(t, heap()-before, 1<<20)
	runtime.KeepAlive(r)
}

func TestConcurrentUse(t *testing.T) {
	r := newRig(t, daily+`, "block": "1h"`)
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			for i := range 200 {
				if r.take(strconv.Itoa(i), 2); i%20 == 0 {
					r.Forget("a", r.KeyOf("a", r.shown().Refused[0].Reset.ID))
					r.KeepRulesOf(r.engine)
				}
			}
		})
	}
	all.Wait()
	assert.Len(t, r.lists["a"].entries, r.lists["a"].size)
}

func BenchmarkRefused(b *testing.B) {
	for _, c := range []struct {
		name    string
		keys    int
		blocked bool
	}{{"one key", 1, false}, {"flood", 1 << 20, false}, {"flood of blocked keys", 1 << 20, true}} {
		b.Run(c.name, func(b *testing.B) {
			r, keys := newRig(b, daily), make([]string, c.keys)
			for i := range keys {
				keys[i] = r.prefix + strconv.Itoa(i)
			}
			result := ratelimiter.Result{Blocked: c.blocked, RetryAfter: time.Hour}
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				r.Refused(r.rule, keys[i%len(keys)], &result)
			}
		})
	}
}
