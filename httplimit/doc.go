// Package httplimit limits incoming HTTP requests.
//
//	limit := httplimit.New(limiter, httplimit.Options{})
//	http.ListenAndServe(addr, limit.Handler(mux))
//
// With zero [Options] each peer address has its own allowance. Responses carry
// RateLimit-Limit, RateLimit-Remaining and RateLimit-Reset. A refusal is a 429
// with Retry-After, or a 503 if the limiter could not decide.
//
// Behind a proxy, name it in [Client]: no forwarding header is believed otherwise.
// To limit by something other than the address, choose a [KeyFunc]. A request
// that lacks its key is limited by its address, never let through.
//
// [Middleware.Handler] fits any router built on net/http. For a framework with
// its own kind of middleware there is [Middleware.Admit], and for a server
// without an [net/http.ResponseWriter], [Middleware.Check].
package httplimit
