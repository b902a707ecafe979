// Package requestlimit applies a list of limits to the requests of any protocol. Use it to write
// middleware for a framework, or to limit the messages of a queue. Packages httplimit, grpclimit
// and rules are built on it.
//
//	d := limits.Admit(ctx, request)
//	if !d.Allowed {
//		return refuse(d)
//	}
//	defer d.Finish()
//	d.SetOutcome(handle(d.Attach(ctx), request))
//
// A request is charged to all its limits or to none. If it is over one, it is held or refused,
// and its key may be blocked. When it ends, its charges are refunded or corrected to their real cost.
//
// [Limits] asks each limit about each request. A program with too many limits for that
// finds a request's charges itself, and passes them to [Decide].
package requestlimit
