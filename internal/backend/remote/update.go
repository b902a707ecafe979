package remote

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/ratelimiter/ratelimiter/internal/backend"
	"github.com/ratelimiter/ratelimiter/storage"
)

// An updater is the transport of a storage that has transactions. All the limiters on
// the storage have the same one, so their concurrent calls share a transaction. It is
// the Watcher of the calls that wait for one.
type updater struct {
	storage storage.Updater
	server  Server
	batcher *Batcher[*group]
	heard   atomic.Int64 // when the storage last answered anything
}

// updaters holds them weakly, so that a limiter needs no closing.
var updaters struct {
	mu   sync.Mutex
	list []weak.Pointer[updater]
}

func updaterOf(s storage.Updater) *updater {
	updaters.mu.Lock()
	defer updaters.mu.Unlock()
	updaters.list = slices.DeleteFunc(updaters.list, func(p weak.Pointer[updater]) bool { return p.Value() == nil })
	for _, p := range updaters.list {
		if u := p.Value(); u != nil && backend.SameStorage(u.storage, s) {
			return u
		}
	}
	u := &updater{storage: s, server: Server{opaque: true}}
	u.batcher = NewBatcher(u.flush, math.MaxInt)
	updaters.list = append(updaters.list, weak.Make(u))
	return u
}

// A group is calls with one verb that go in one transaction, in order. If they are
// takes, all are charged or none.
type group struct{ calls []*Call }

// join makes a group of calls on one updater. They must then be submitted in order.
func join(calls []*Call) {
	g := &group{slices.Clone(calls)}
	for _, c := range calls {
		c.group = g
	}
}

func (u *updater) Server(string) *Server { return &u.server }

func (u *updater) Submit(c *Call) {
	switch g := c.group; {
	case g == nil:
		u.enqueue(&group{[]*Call{c}})
	case c == g.calls[len(g.calls)-1]: // only now are all ready to be answered
		u.enqueue(g)
	}
}

func (u *updater) enqueue(g *group) {
	for _, c := range g.calls {
		c.Watch(u)
	}
	u.batcher.Add(g)
}

func (u *updater) LastHeard(*Call) int64 { return u.heard.Load() }

func (u *updater) TimedOut(c *Call) { u.batcher.GiveUp(c.remote.ns.Timeout) }

// A batch is the calls of one transaction, and their Watcher.
type batch struct {
	updater *updater
	began   int64
	readAt  atomic.Int64 // when the storage showed the values

	mu     sync.Mutex
	cancel context.CancelFunc

	// waiting may still want an answer. It is nil once the locks are held: the late answer
	// to a write tells what was charged, and a call that has been answered is recycled.
	waiting []*Call
}

// LastHeard counts answers to others, which may have held these locks or connections.
// It does so only for a while, since this one connection may be dead.
func (b *batch) LastHeard(c *Call) int64 {
	latest := backend.SaturatingAdd(b.began, min(c.remote.ns.Timeout, time.Hour)*(timeoutsInFlight-1))
	return max(b.readAt.Load(), min(b.updater.heard.Load(), latest))
}

// TimedOut ends a transaction that has written nothing, once nobody waits for it.
func (b *batch) TimedOut(c *Call) {
	b.updater.TimedOut(c)
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.waiting) > 0 && b.waiting[0].over.Load() {
		b.waiting = b.waiting[1:]
		if len(b.waiting) == 0 {
			b.cancel()
		}
	}
}

func (b *batch) stopCancelling() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting = nil
}

// start watches the calls that are still wanted, and returns the context of their
// transaction. If there are none it returns nil.
func (b *batch) start(groups []*group) (ctx context.Context) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting = make([]*Call, 0, len(groups))
	var longestTimeout *Call
	for _, g := range groups {
		g.calls = slices.DeleteFunc(g.calls, func(c *Call) bool {
			c.Watch(b) // first, so that no timeout goes unheard
			return c.Dropped()
		})
		for _, c := range g.calls {
			if longestTimeout == nil || c.remote.ns.Timeout > longestTimeout.remote.ns.Timeout {
				longestTimeout = c
			}
		}
		b.waiting = append(b.waiting, g.calls...)
	}
	if longestTimeout != nil {
		ctx, b.cancel = longestTimeout.workContext()
	}
	return ctx
}

func (u *updater) flush(groups []*group) {
	b := &batch{updater: u, began: backend.Now()}
	ctx := b.start(groups)
	if ctx == nil {
		return
	}
	defer b.cancel()
	d := newDecisions(groups)
	err := guard(ctx, func(ctx context.Context) error {
		return u.storage.Update(ctx, d.keys, func(now time.Time, values [][]byte) ([]storage.Write, error) {
			b.stopCancelling()
			b.readAt.Store(backend.Now())
			u.heard.Store(b.readAt.Load())
			return d.decide(now.UnixNano(), values), nil
		})
	})
	b.stopCancelling()
	if err == nil && b.readAt.Load() == 0 {
		err = errNotCalled
	}
	if err == nil {
		u.heard.Store(backend.Now())
		if len(d.writes) > 0 {
			u.server.AnsweredWrite(b.began)
		}
	}
	if b.readAt.Load() != 0 {
		d.remember(b.readAt.Load(), err == nil)
	}
	u.answer(d, err)
}

var errNotCalled = errors.New("the storage's Update succeeded without calling its function")

// tombstonePause is the time between looks at a key that a swapper's janitor is deleting.
const tombstonePause = 5 * time.Millisecond

// answer must be the last use of the calls.
func (u *updater) answer(d *decisions, err error) {
	for _, members := range d.groups {
		if err == nil && slices.ContainsFunc(members, func(m member) bool { return errors.Is(m.err, backend.ErrDeleting) }) {
			again := new(group)
			for i := range members {
				members[i].call.LostRace()
				again.calls = append(again.calls, members[i].call)
			}
			time.AfterFunc(tombstonePause, func() { u.enqueue(again) })
			continue
		}
		for i := range members {
			switch m := &members[i]; {
			case m.dropped:
			case err != nil:
				m.call.Fail(err)
			case m.err != nil:
				m.call.Fail(m.err)
			default:
				m.call.Finish(&m.out)
			}
		}
	}
}
