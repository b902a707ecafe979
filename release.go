package ratelimiter

import (
	"context"
	"errors"
	"fmt"

	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// Release ends a take of an in-flight limit, and frees the places that it held. It is safe
// to repeat, also from another process that shares the key. It does nothing under any other
// algorithm, for a denied result, or for another key's take. So it can be deferred after any take.
//
// It has no context, since work that was cancelled must be released too. If the storage
// is down, OnError is called, and the release is sent again once the storage is back.
func (b Bucket) Release(taken Result) { b.release(context.Background(), &taken) }

func (b *Bucket) release(ctx context.Context, taken *Result) {
	if b.l == nil || !b.l.inFlight || !taken.Allowed || taken.At <= 0 || taken.Quota.Validate() != nil || taken.Owner != b.l.ns.Backend.Owner(b.key) {
		return
	}
	c := b.begin(ctx, VerbRelease)
	b.l.leases.Drop(taken.receipt())
	b.setQuota(taken.Quota)
	var out entry.Outcome
	b.change(context.Background(), &entry.Op{Verb: entry.Release, Receipt: taken.receipt()}, &out) // the backend reports any error
	if out.Resized != 0 || out.Err != nil {
		b.notifyOfChange(c, int(out.Resized), &out, taken)
	}
}

var errCannotRelease = fmt.Errorf("ratelimiter: %w: Allow and Wait return nothing to release, so they would hold a place in flight for ever; "+
	"use Take or WaitN, and then Release", errors.ErrUnsupported)

// refuseWithoutReceipt tells OnError too, since Allow has no error of its own.
func (b *Bucket) refuseWithoutReceipt(ctx context.Context, verb Verb) error {
	b.l.ns.Report(errCannotRelease)
	return b.fail(b.begin(ctx, verb), errCannotRelease)
}
