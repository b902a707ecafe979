// Package ratelimiter limits any operation by key: a user, an address, a host.
//
//	limiter := ratelimiter.NewBucketLimiter(rate.NewLimiter(5, 10), time.Minute, ratelimiter.NewInMemoryStorage())
//	defer limiter.Close()
//
//	if limiter.GetOrAdd(userID).Allow() { ... }
//
// A [BucketLimiter] gives each key its own copy of a template [Limiter], keeps
// the copies in a [Storage], and has a janitor drop those that are as good as
// new. [BucketLimiter.GetOrAdd] returns a key's [Bucket], whose verbs are:
//
//   - [Bucket.Allow] and [Bucket.Take] spend now or are denied.
//   - [Bucket.Wait] and [Bucket.WaitN] sleep until they can spend.
//   - [Bucket.Peek] only looks.
//   - [Bucket.Settle] corrects a take once its real cost is known.
//   - [Bucket.Block] and [Bucket.Reset] lock a key out and let it off.
//   - [Bucket.WithQuota] puts the same key under another limit.
//
// [TakeAll] charges several limits at once, all or none, and [WaitAll] sleeps until it can.
//
// A denial is a [Result], not an error, and costs nothing. Arithmetic is exact,
// and a key gets the same decisions in every storage. While a storage is out, a
// [FailurePolicy] decides. Everything in process works under testing/synctest.
//
// Package algorithms has the templates, and the packages under storage have
// memory, ristretto, a file, Redis, memcached and Postgres. Package httplimit
// limits incoming requests, throttle and proxy slow outgoing ones, and rules
// reads limits from a file.
package ratelimiter
