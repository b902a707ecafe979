// Package proxy shields backends with reverse proxies that forward at a steady
// rate: [RateLimitedSingleRP] for one backend, [RateLimitedMultipleRP] for several.
//
// A rate is in requests a second, for all clients together. They are evenly
// spaced, and the first goes at once. 0.5 is one in two seconds, and math.Inf(1)
// is unlimited. A constructor panics on a rate that is zero, negative or NaN.
//
// Requests wait in the order they came, for at most 30 seconds. The queue has
// room for as many as can be served in that time, up to 4,096; the others get a
// 429 with Retry-After at once. A client that hangs up gives up its turn.
//
// Streams and protocol upgrades pass through, and a dead backend is a 502. The
// forwarding headers that a backend sees are the proxy's, never the client's.
//
// For a limit per client, one shared through a storage, or another queue, put an
// unlimited proxy behind the middleware of package httplimit. Where both that
// and the backend send limit headers, the client gets only the stricter set.
package proxy
