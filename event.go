package ratelimiter

import (
	"context"
	"time"
)

// An Event tells [Options.OnEvent] of one call on one key.
type Event struct {
	Verb Verb
	Key  string // may be a secret: keep it out of logs and labels

	// Charged is what the call added to the key's usage: the cost of a take, 0 for a denial, and
	// the difference for a settlement, which is negative for a refund. So the sum over a key's
	// events is what it was charged. A refund counts in full, even if it came too late to give
	// any allowance back. A block and a reset charge nothing. With an Err, it is 0 unless the
	// storage has probably got the charge, or will.
	Charged int

	// Result describes the key after the call. In a settlement, its receipt and Limit are those of
	// the take, with the actual Cost; so is the rest, if the key was left as it was. A block does not read Used.
	Result Result

	Err      error
	Duration time.Duration // of the call, with any wait
}

// A Verb says which method an [Event] is of.
type Verb string

// The verbs. A peek has no event, and neither has a settlement or a release that is ignored.
const (
	VerbTake    Verb = "take" // Allow, Take and TakeAll
	VerbWait    Verb = "wait" // Wait, WaitN and WaitAll
	VerbReserve Verb = "reserve"
	VerbSpend   Verb = "spend"
	VerbSettle  Verb = "settle"
	VerbRelease Verb = "release" // its Charged is minus the places that it freed
	VerbBlock   Verb = "block"
	VerbReset   Verb = "reset"

	noEvent Verb = ""
)

// A call is what the hooks are told of a verb's caller.
type call struct {
	ctx   context.Context
	verb  Verb
	began int64 // by the limiter's clock; may be 0 if it has no OnEvent
}

func (b *Bucket) begin(ctx context.Context, verb Verb) call {
	if b.l == nil || b.l.onEvent == nil {
		return call{ctx: ctx, verb: verb}
	}
	return call{ctx, verb, b.l.ns.Clock.Now()}
}

// notify calls the limiter's hooks.
func (b *Bucket) notify(c call, charged int, r *Result, err error) {
	l := b.l
	if l == nil || c.verb == noEvent {
		return
	}
	if l.onEvent != nil {
		l.onEvent(c.ctx, Event{c.verb, b.key, charged, *r, err, time.Duration(l.ns.Clock.Now() - c.began)})
	}
	if l.onDecision != nil && (c.verb == VerbTake || c.verb == VerbWait || c.verb == VerbReserve) {
		l.onDecision(b.key, *r, err)
	}
}

// fail tells the hooks of a call that did nothing, and returns its error.
func (b *Bucket) fail(c call, err error) error {
	b.notify(c, 0, new(Result), err)
	return err
}
