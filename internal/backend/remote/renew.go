package remote

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/backend"
	"github.com/ratelimiter/ratelimiter/internal/backend/weaktimer"
)

// heldLeases are the takes in flight that this limiter has made and not released.
//
// Nothing of them is written back after an outage. A renewal restores whatever lease the
// storage lacks. A release that failed takes the renewal's place, until the lease has run out.
type heldLeases struct {
	mu      sync.Mutex // guards the leases' fields too
	byTake  map[backend.Receipt]*heldLease
	renewer *weaktimer.Timer
}

type heldLease struct {
	renewal  backend.Op
	due      int64
	renewing bool  // a renewal may still be on its way
	ends     int64 // unless 0, the lease has been released, and has run out by then
}

const (
	// A lease is renewed when a third of it has passed, or a sixth if others are due then.
	// So two renewals in a row can fail, and all go in a few batches however they were taken.
	renewalsPerLease = 3
	largestRenewal   = 1000
)

// name gives a take the receipt by which every later op on its lease goes.
func (r *remote) name(take *backend.Op) {
	take.Receipt = backend.Receipt{At: r.clock.now(), ID: rand.Uint32(), Owner: r.ns.SharedOwner(take.Key)}
}

// holdLeases renews, from now on, the leases that a batch has taken. FailOpen takes none.
func holdLeases(ops []backend.Op, out []backend.Outcome) {
	for i := range ops {
		r, ok := ops[i].Namespace.Backend.(*remote)
		if ok && r.held != nil && ops[i].Verb == backend.Take && ops[i].Cost > 0 && out[i].At != 0 && backend.AllAllowed(out) {
			r.hold(&ops[i], &out[i])
		}
	}
}

func (r *remote) hold(take *backend.Op, out *backend.Outcome) {
	lease := &heldLease{renewal: *take}
	lease.renewal.Verb, lease.renewal.Reserved = backend.Renew, 0
	r.keep(lease, out.Degraded)
}

func (r *remote) keep(lease *heldLease, storageFailed bool) {
	wait := lease.schedule(storageFailed)
	r.held.mu.Lock()
	if r.held.byTake == nil {
		r.held.byTake = map[backend.Receipt]*heldLease{}
	}
	r.held.byTake[lease.renewal.Receipt] = lease
	r.held.mu.Unlock()
	r.held.renewer.Schedule(wait)
}

// schedule tries again soon if the storage lacks the lease, so that others learn of it when it is back.
func (l *heldLease) schedule(storageFailed bool) (wait time.Duration) {
	wait = max(l.renewal.Quota.Per/renewalsPerLease, time.Millisecond)
	if storageFailed {
		wait = min(wait, probeInterval)
	}
	l.due = backend.SaturatingAdd(backend.Now(), wait)
	return wait
}

// changeLease settles or releases a take.
func (r *remote) changeLease(ctx context.Context, op *backend.Op, out *backend.Outcome) {
	c := r.newCall(ctx, op)
	c.Op.Degraded = false
	r.held.mu.Lock()
	switch lease := r.held.byTake[op.Receipt]; {
	case op.Verb == backend.Release:
		delete(r.held.byTake, op.Receipt)
		if lease == nil || lease.renewing {
			c.Op.Cost = backend.MaybeRenewed
		}
	case lease != nil && lease.ends == 0:
		lease.renewal.Cost = max(backend.SaturatingAdd(op.Cost, lease.renewal.Cost), 1)
	}
	r.held.mu.Unlock()

	sent := c.Op
	*out = r.send(ctx, c)
	if !errors.Is(out.Err, backend.ErrStorage) {
		return
	}
	if sent.Verb == backend.Release {
		sent.Cost = backend.MaybeRenewed
		r.keep(&heldLease{renewal: sent, renewing: true, ends: backend.SaturatingAdd(backend.Now(), op.Quota.Per)}, true)
	}
	if r.ns.OnFailure == backend.FailLocal {
		var here backend.Outcome
		r.decideLocally(op, nil, &here)
		if op.Degraded {
			*out = here
		}
	}
}

// renewDue returns when to run again.
func (r *remote) renewDue() (again time.Duration) {
	var due []*Call
	r.held.mu.Lock()
	now := backend.Now()
	for _, lease := range r.held.byTake {
		if early := int64(lease.renewal.Quota.Per / (2 * renewalsPerLease)); lease.due-early <= now {
			lease.schedule(false)
			lease.renewing = true
			due = append(due, r.newCall(r.life, &lease.renewal))
		}
	}
	r.held.mu.Unlock()
	for calls := range slices.Chunk(due, largestRenewal) {
		r.renew(calls)
	}

	r.held.mu.Lock()
	defer r.held.mu.Unlock()
	now = backend.Now()
	for _, lease := range r.held.byTake {
		if wait := max(time.Duration(lease.due-now), time.Millisecond); again == 0 || wait < again {
			again = wait
		}
	}
	if len(r.held.byTake) == 0 {
		r.held.byTake = nil // which gives back the memory of a peak
	}
	return again
}

func (r *remote) renew(calls []*Call) {
	var sent []*Call
	r.held.mu.Lock()
	for _, c := range calls {
		if lease := r.held.byTake[c.Op.Receipt]; lease == nil || lease.renewal.Verb != c.Op.Verb {
			continue
		}
		if c.out.Err = r.outage(c); c.out.Err == nil && r.life.Err() == nil {
			sent = append(sent, c)
		}
	}
	r.held.mu.Unlock()
	if len(sent) > 0 {
		exchange(context.Background(), sent)
	}

	r.held.mu.Lock()
	defer r.held.mu.Unlock()
	for _, c := range calls {
		switch lease := r.held.byTake[c.Op.Receipt]; {
		case lease == nil || lease.renewal.Verb != c.Op.Verb:
		case lease.ends != 0:
			lease.schedule(true)
			if c.out.Err == nil || backend.Now() >= lease.ends {
				delete(r.held.byTake, c.Op.Receipt)
			}
		case c.out.Err != nil:
			lease.schedule(true)
			if r.ns.OnFailure == backend.FailLocal {
				r.decideLocally(&c.Op, nil, new(backend.Outcome))
			}
		case !c.out.Allowed: // another process has released it
			delete(r.held.byTake, c.Op.Receipt)
		default:
			lease.renewing = false
		}
	}
}
