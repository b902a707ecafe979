package shared_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/clock"
	"github.com/ratelimiter/ratelimiter/internal/tolerance"
)

// The simulation runs a fleet of limiters on a network that fails, keeps a ledger of what the
// callers were told, and checks the promises against it. A seed decides the fleet, the calls and
// the faults. It does not decide the order of goroutines at one instant, so repeat a failing one.
var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of the simulation")
	seeds     = flag.Uint64("seeds", 300, "how many seeds to simulate")
)

func TestSimulation(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { newFleet(t, seed).run() })
		})
	}
}

const (
	timeout = 250 * time.Millisecond // the default
	ages    = 1000 * 24 * time.Hour  // nothing comes back in a run

	roomyLimit = 100_000
	tightLimit = 20
	places     = 3
	lease      = 3 * time.Second
	cloneCalls = 5
)

var refilling = algorithms.Quota{Limit: 3, Per: 400 * time.Millisecond}

// idle is a user's algorithm, whose allowance comes back only after Per without a charge.
type idle struct{}

func (idle) Name() string { return "idle" }

func (idle) Decide(s algorithms.State, q algorithms.Quota, r algorithms.Request) (_ algorithms.State, v algorithms.Verdict) {
	left := q.Per - time.Duration(r.Now-s.At)
	if left <= 0 {
		s.Used = 0
	}
	if r.Settles == 0 && s.Used+r.Cost > int64(q.Limit) {
		v.RetryAfter = left
	} else if r.Cost != 0 {
		s.Used, left = max(s.Used+r.Cost, 0), q.Per
	}
	v.Remaining = max(int64(q.Limit)-s.Used, 0)
	if s.Used > 0 {
		v.ResetAfter = left
	}
	return s, v
}

var rateAlgorithms = []algorithms.Algorithm{
	algorithms.TokenBucket{}, algorithms.FixedWindow{}, algorithms.SlidingWindowLog{}, algorithms.SlidingWindowCounter{}, algorithms.CalendarWindow{}, idle{},
}

// countdown is a Cloner.
type countdown struct{ used byte }

func (c *countdown) Allow() bool {
	c.used = min(c.used+1, cloneCalls+1)
	return c.used <= cloneCalls
}
func (*countdown) Clone() ratelimiter.Limiter       { return new(countdown) }
func (c *countdown) MarshalBinary() ([]byte, error) { return []byte{c.used}, nil }
func (c *countdown) UnmarshalBinary(b []byte) error { c.used = b[0]; return nil }

type fleet struct {
	*testing.T
	random    *rand.Rand
	driver    string
	algorithm algorithms.Algorithm
	healthy   bool
	tolerance float64
	server    *server
	processes []*process

	mu     sync.Mutex // guards the ledger
	ledger ledger
}

type process struct {
	link    *link
	storage *processStorage

	rates                      []*ratelimiter.BucketLimiter // of one name
	inFlight, reserves, clones *ratelimiter.BucketLimiter

	tightAdmitted int
	blocked       map[string]bool // the keys that it has blocked, or seen blocked
}

// A ledger is what callers were told.
type ledger struct {
	charged       map[string]int
	tightDenied   int                  // the smallest cost that was; 0 if none
	blocked       map[string]bool      // by key: whether the storage has confirmed it
	refills       []ratelimiter.Result // that were allowed
	turns         []int
	running       int
	clonesAllowed int
	clonesDenied  bool
}

func newFleet(t *testing.T, seed uint64) *fleet {
	random := rand.New(rand.NewPCG(seed, 0))
	f := &fleet{
		T: t, random: random, driver: drivers[random.IntN(len(drivers))], algorithm: rateAlgorithms[random.IntN(len(rateAlgorithms))],
		healthy: random.IntN(3) == 0, server: newServer(), ledger: ledger{charged: map[string]int{}, blocked: map[string]bool{}},
	}
	if f.driver != "swap" && random.IntN(2) == 0 { // the processes' own clocks then do not matter
		f.server.skew, f.server.tick = time.Duration(random.IntN(7)-3)*time.Second, time.Millisecond
	}
	var faults []fault
	for each := refused; each < faultCount && !f.healthy; each++ {
		if random.IntN(3) == 0 && (each != full || f.driver != "update") {
			faults = append(faults, each)
		}
	}
	if seed%4 == 0 {
		f.tolerance = 0.2
	}
	delay := []time.Duration{50 * time.Microsecond, time.Millisecond, 5 * time.Millisecond}[random.IntN(3)]
	for range 1 + random.IntN(4) {
		l := f.newLink(delay)
		if faults != nil {
			l.faults, l.rate = faults, random.Float64()/10
		}
		f.processes = append(f.processes, f.newProcess(l))
	}
	t.Logf("to repeat: scripts/simulate.sh %d 1 -count=100; %s, %s, %d processes, tolerance %v, healthy %v, faults %v",
		seed, f.driver, f.algorithm.Name(), len(f.processes), f.tolerance, f.healthy, faults)
	return f
}

func (f *fleet) newLink(delay time.Duration) *link {
	return &link{server: f.server, delay: delay, random: rand.New(rand.NewPCG(f.random.Uint64(), 0))}
}

func (f *fleet) newProcess(l *link) *process {
	p := &process{link: l, storage: l.storage(f.driver), blocked: map[string]bool{}}
	open := func(template ratelimiter.Limiter) *ratelimiter.BucketLimiter {
		limiter, err := ratelimiter.New(template, ratelimiter.Options{Storage: p.storage, Name: "api", DeleteAfter: time.Hour, Tolerance: f.tolerance, OnError: func(err error) {
			assert.False(f, f.healthy && !errors.Is(err, ratelimiter.ErrContended), "a healthy storage reported: %v", err)
			assert.NotErrorIs(f, err, ratelimiter.ErrCorrupt)
		}})
		require.NoError(f, err)
		f.Cleanup(func() { assert.NoError(f, limiter.Close()) })
		return limiter
	}
	template, err := algorithms.New(f.algorithm, algorithms.Quota{Limit: roomyLimit, Per: ages})
	require.NoError(f, err)
	for range 1 + f.random.IntN(3) {
		p.rates = append(p.rates, open(template))
	}
	p.inFlight, p.reserves, p.clones = open(algorithms.NewInFlight(places, lease)), open(algorithms.NewTokenBucket(1, time.Hour, 1)), open(new(countdown))
	return p
}

func (f *fleet) run() {
	var callers sync.WaitGroup
	for _, p := range f.processes {
		for range 1 + f.random.IntN(5) {
			c := &caller{fleet: f, process: p, random: rand.New(rand.NewPCG(f.random.Uint64(), 0))}
			callers.Go(c.run)
		}
		if !f.healthy {
			outage, from, length := refused+fault(f.random.IntN(2)), f.duration(time.Second), f.duration(3*time.Second)
			callers.Go(func() {
				time.Sleep(from)
				p.link.setOutage(outage)
				time.Sleep(length)
				p.link.setOutage(none)
			})
		}
	}
	callers.Wait()
	for _, p := range f.processes {
		p.link.heal()
	}
	time.Sleep(2*lease + 10*timeout)
	f.checkStorage()
	f.checkLedger()
	f.checkMemory()
}

func (f *fleet) duration(most time.Duration) time.Duration {
	return time.Duration(f.random.Int64N(int64(most)))
}

func (f *fleet) note(change func(*ledger)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(&f.ledger)
}

// checkStorage asks a new process what the storage has.
func (f *fleet) checkStorage() {
	p := f.newProcess(f.newLink(time.Microsecond))
	peek := func(b ratelimiter.Bucket) ratelimiter.Result {
		r, err := b.Peek(f.Context())
		require.NoError(f, err)
		return r
	}
	for _, key := range []string{"roomy", token, "tight", "mixed", "wide", "narrow"} {
		name := storedName(key)
		stored, told := roomyLimit-peek(p.rates[0].GetOrAdd(key)).Remaining, f.ledger.charged[key]
		neverDenied := key == "roomy" || key == token // nor refunded
		if f.healthy || neverDenied {
			assert.LessOrEqual(f, stored, told, "%s: nothing is written twice", key)
		}
		if !f.server.inDoubt[name] || neverDenied && !f.server.lost[name] {
			assert.GreaterOrEqual(f, stored, told, "%s: every charge is counted", key)
		}
	}
	for key := range f.ledger.blocked {
		assert.True(f, peek(p.rates[0].GetOrAdd(key)).Blocked, "no block is lifted")
	}
	assert.Equal(f, places, peek(p.inFlight.GetOrAdd("work")).Remaining, "no place is held for ever")
}

func storedName(key string) string {
	name, _ := new(backend.Namespace).AppendStoredKey(nil, key)
	return string(name)
}

// mostAdmitted is the limit, and a share for each process.
func (f *fleet) mostAdmitted(limit int) int {
	return limit + len(f.processes)*int(tolerance.Share(f.tolerance, int64(limit)))
}

func (f *fleet) checkLedger() {
	l := &f.ledger
	if !f.server.inDoubt["tight"] {
		for _, p := range f.processes {
			assert.LessOrEqual(f, p.tightAdmitted, tightLimit, "an outage gives a process no new allowance")
		}
	}
	if !f.healthy {
		return
	}
	assert.LessOrEqual(f, l.charged["tight"], f.mostAdmitted(tightLimit), "no more than the limit")
	assert.True(f, l.tightDenied == 0 || l.charged["tight"]+l.tightDenied > tightLimit, "no less than the limit")
	assert.LessOrEqual(f, l.charged["narrow"], f.mostAdmitted(tightLimit/2))
	assert.True(f, l.clonesAllowed == cloneCalls || l.clonesAllowed < cloneCalls && !l.clonesDenied, "clones allowed %d", l.clonesAllowed)

	slices.Sort(l.turns)
	assert.Len(f, slices.Compact(slices.Clone(l.turns)), len(l.turns), "no turn is given twice")

	slices.SortFunc(l.refills, func(a, b ratelimiter.Result) int { return int(a.At - b.At) })
	var state algorithms.State
	for _, r := range l.refills {
		var v algorithms.Verdict
		state, v = f.algorithm.Decide(state, refilling, algorithms.Request{Now: r.At, Cost: 1})
		state.At = r.At
		assert.Zero(f, v.RetryAfter, "the algorithm alone allows each take, at the time in its receipt")
	}
}

func (f *fleet) checkMemory() {
	for _, p := range f.processes {
		stats := p.storage.engine.Stats()
		assert.Zero(f, stats.Outboxes+stats.Claims+stats.Flushes, "%+v", stats)
		assert.Less(f, stats.Bytes, 4096*(1+stats.Keys))
	}
	for key, r := range f.server.records {
		assert.Less(f, len(r.value), 4096, key)
		assert.False(f, r.expires.IsZero() && len(r.value) > 0, "%s never expires", key)
	}
}

const token = "sk-0123456789abcdefghijklmnop"

// A caller makes random calls in one process.
type caller struct {
	*fleet
	*process
	random *rand.Rand
}

func (c *caller) run() {
	actions := []func(){c.takeRoomy, c.takeRoomy, c.takeTight, c.takeTight, c.takeAndSettle, c.takeAll, c.takeRefilling, c.blockOrTry, c.work, c.reserve, c.callClone, c.resetOrTake}
	for range 25 {
		if c.random.IntN(2) == 0 {
			time.Sleep(time.Duration(c.random.Int64N(int64(200 * time.Millisecond))))
		}
		actions[c.random.IntN(len(actions))]()
	}
}

func (c *caller) bucket(key string, limit int) ratelimiter.Bucket {
	return c.rates[c.random.IntN(len(c.rates))].GetOrAdd(key).WithQuota(algorithms.Quota{Limit: limit, Per: ages})
}

// timed checks that a call waits no longer than so many timeouts after the server was last heard.
func (c *caller) timed(timeouts time.Duration, call func() error) error {
	began := time.Now()
	err := call()
	heard := c.link.lastHeard()
	if c.driver == "journal" && began.Sub(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)) < 3*timeout {
		timeouts++ // for the first connection
	}
	const standBack = timeout / 4 // after a race that this process has won
	assert.LessOrEqual(c, min(time.Since(began), time.Since(heard)), timeouts*timeout+standBack, "a call waited for a silent server")
	assert.Less(c, time.Since(began), 20*timeout)
	expected := errors.Is(err, ratelimiter.ErrContended) || errors.Is(err, context.DeadlineExceeded) || !c.healthy && errors.Is(err, ratelimiter.ErrStorage)
	assert.True(c, err == nil || expected, "%v", err)
	return err
}

func (c *caller) take(ctx context.Context, b ratelimiter.Bucket, cost int) (r ratelimiter.Result, err error) {
	err = c.timed(1, func() error {
		r, err = b.Take(ctx, cost)
		return err
	})
	assert.NotErrorIs(c, err, ratelimiter.ErrStorage, "the failure policy answers")
	assert.False(c, c.healthy && r.Degraded && backend.DueOf(ctx) == 0, "a healthy storage decides")
	return r, err
}

// settle returns what has been added to the take.
func (c *caller) settle(b ratelimiter.Bucket, taken ratelimiter.Result, actual int) int {
	for errors.Is(c.timed(1, func() error { return b.Settle(c.Context(), taken, actual) }), ratelimiter.ErrContended) {
	}
	for range c.random.IntN(2) {
		assert.NoError(c, b.Settle(c.Context(), taken, actual), "a repeat is ignored")
	}
	return actual - taken.Cost
}

// impatient returns a context that often ends while its call is under way.
func (c *caller) impatient() context.Context {
	if c.random.IntN(3) > 0 {
		return c.Context()
	}
	ctx, cancel := context.WithTimeout(c.Context(), time.Duration(c.random.Int64N(int64(3*c.link.delay))))
	c.Cleanup(cancel)
	return ctx
}

func (c *caller) takeRoomy() {
	ctx, key, cost := c.Context(), []string{"roomy", token}[c.random.IntN(2)], 1+c.random.IntN(9)
	if c.random.IntN(3) == 0 { // as the service for Envoy does
		ctx = backend.WithDue(ctx, clock.Now()+1+c.random.Int64N(int64(3*c.link.delay)))
	}
	b := c.bucket(key, roomyLimit)
	r, err := c.take(ctx, b, cost)
	if err != nil {
		return
	}
	assert.True(c, r.Allowed)
	if c.random.IntN(3) == 0 {
		cost += c.settle(b, r, cost+1+c.random.IntN(100))
	}
	c.note(func(l *ledger) { l.charged[key] += cost })
}

func (c *caller) takeTight() {
	cost := 1 + c.random.IntN(3)
	r, err := c.take(c.Context(), c.bucket("tight", tightLimit), cost)
	c.note(func(l *ledger) {
		if r.Allowed {
			l.charged["tight"] += cost
			c.tightAdmitted += cost
		} else if err == nil && (l.tightDenied == 0 || cost < l.tightDenied) {
			l.tightDenied = cost
		}
	})
}

func (c *caller) takeAndSettle() {
	b, cost := c.bucket("mixed", 2*tightLimit), 1+c.random.IntN(4)
	if r, _ := c.take(c.impatient(), b, cost); r.Allowed {
		time.Sleep(time.Duration(c.random.Int64N(int64(300 * time.Millisecond))))
		cost += c.settle(b, r, c.random.IntN(6))
		c.note(func(l *ledger) { l.charged["mixed"] += cost })
	}
}

func (c *caller) takeAll() {
	charges := []ratelimiter.Charge{{Bucket: c.bucket("wide", tightLimit), Cost: 1}, {Bucket: c.bucket("narrow", tightLimit/2), Cost: 1}}
	var rs ratelimiter.Results
	err := c.timed(2, func() (err error) { // a refund may meet the silence too
		rs, err = ratelimiter.TakeAll(c.impatient(), charges...)
		return err
	})
	assert.True(c, !c.healthy || err != nil || rs[0].Allowed, "one limit's refusal makes no other refuse")
	if rs.Strictest().Allowed {
		c.note(func(l *ledger) { l.charged["wide"], l.charged["narrow"] = l.charged["wide"]+1, l.charged["narrow"]+1 })
	}
}

func (c *caller) takeRefilling() {
	b := c.rates[0].GetOrAdd("refilling").WithQuota(refilling)
	r, _ := c.take(c.Context(), b, 1)
	if !r.Allowed && c.random.IntN(2) == 0 {
		ctx, cancel := context.WithTimeout(c.Context(), 10*time.Second)
		defer cancel()
		r, _ = b.WaitN(ctx, 1)
	}
	if r.Allowed {
		c.note(func(l *ledger) { l.refills = append(l.refills, r) })
	}
}

func (c *caller) blockOrTry() {
	key := "intruder" + strconv.Itoa(c.random.IntN(3))
	b := c.bucket(key, roomyLimit)
	if c.random.IntN(4) == 0 {
		err := c.timed(1, func() error { return b.Block(c.Context(), time.Hour) })
		if !errors.Is(err, ratelimiter.ErrContended) {
			c.note(func(l *ledger) { l.blocked[key], c.blocked[key] = l.blocked[key] || err == nil, true })
		}
		return
	}
	var inStorage, here bool
	c.note(func(l *ledger) { inStorage, here = l.blocked[key], c.blocked[key] })
	r, _ := c.take(c.Context(), b, 1)
	assert.False(c, r.Allowed && (here || inStorage && !r.Degraded && c.tolerance == 0), "no block is lifted")
	c.note(func(*ledger) { c.blocked[key] = c.blocked[key] || r.Blocked })
}

func (c *caller) work() {
	b := c.inFlight.GetOrAdd("work")
	r, _ := c.take(c.impatient(), b, 1)
	if !r.Allowed {
		return
	}
	c.note(func(l *ledger) {
		l.running++
		assert.True(c, !c.healthy || l.running <= places, "too many in flight")
	})
	time.Sleep([]time.Duration{time.Millisecond, 100 * time.Millisecond, lease + time.Second}[c.random.IntN(21)/10])
	c.note(func(l *ledger) { l.running-- })
	_ = c.timed(1, func() error { b.Release(r); return nil })
}

func (c *caller) reserve() {
	b := c.reserves.GetOrAdd("jobs")
	var r ratelimiter.Result
	var wait time.Duration
	if c.timed(1, func() (err error) { r, wait, err = b.Reserve(c.Context(), 1); return err }) != nil {
		return
	}
	assert.True(c, r.Allowed)
	if c.random.IntN(3) == 0 {
		_ = c.timed(1, func() error { return b.Settle(c.Context(), r, 0) })
		return
	}
	c.note(func(l *ledger) { l.turns = append(l.turns, int(wait.Round(time.Hour).Hours())) })
}

func (c *caller) callClone() {
	if r, err := c.take(c.Context(), c.clones.GetOrAdd("clone"), 1); err == nil {
		c.note(func(l *ledger) {
			l.clonesDenied = l.clonesDenied || !r.Allowed
			if r.Allowed {
				l.clonesAllowed++
			}
		})
	}
}

// resetOrTake has a key of its own caller's, so nobody else spends what a Reset gives back.
func (c *caller) resetOrTake() {
	b := c.bucket(fmt.Sprintf("own-%p", c), 1)
	_, _ = c.take(c.Context(), b, 1)
	if c.timed(1, func() error { return b.Reset(c.Context()) }) == nil && c.healthy {
		r, _ := c.take(c.Context(), b, 1)
		assert.True(c, r.Allowed, "a Reset gives the allowance back")
	}
}
