// Package ratelimiter limits any operation by key: a user, an address, a host.
//
//	limiter := ratelimiter.NewBucketLimiter(rate.NewLimiter(5, 10), time.Minute, ratelimiter.NewInMemoryStorage())
//	defer limiter.Close()
//
//	if limiter.GetOrAdd(userID).Allow() { ... }
//
// A [BucketLimiter] gives each key its own copy of a template [Limiter], and keeps
// the copies in a [Storage]. What a key may still spend is its allowance. A background
// cleanup, the janitor, drops the keys that have their whole allowance back.
//
// [BucketLimiter.GetOrAdd] returns a key's [Bucket], which has these methods:
//
//   - [Bucket.Allow] and [Bucket.Take] charge the key now, or are denied.
//   - [Bucket.Wait] and [Bucket.WaitN] sleep until the charge fits.
//   - [Bucket.Reserve] charges now, and says how long to wait.
//   - [Bucket.Spend] charges whether or not it fits.
//   - [Bucket.Peek] reads the allowance and charges nothing.
//   - [Bucket.Settle] corrects a take once its real cost is known.
//   - [Bucket.Release] ends a take of an in-flight limit.
//   - [Bucket.Block] locks a key out, and [Bucket.Reset] clears its usage and any block.
//   - [Bucket.WithQuota] puts the same key under another limit, and [Bucket.WithPriority] orders its waiters.
//
// [TakeAll] charges several limits at once, all or none, and [WaitAll] sleeps until it can.
// [Options.OnEvent] hears of every charge, for a ledger or an alert.
//
// A denial is a [Result], not an error, and costs nothing. Arithmetic is exact,
// and a key gets the same decisions in every storage. While a storage is down, a
// [FailurePolicy] decides. Everything in process works under testing/synctest.
//
// Package algorithms has the templates, and the packages under storage have
// memory, ristretto, a file, Redis, memcached and Postgres. Package httplimit
// limits incoming requests, throttle and proxy slow outgoing ones, and rules
// reads limits from a file.
package ratelimiter
