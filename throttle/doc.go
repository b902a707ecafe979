// Package throttle slows down what a program itself does: calling a paid API,
// crawling politely, feeding a weak backend. Callers wait, in the order they
// came, rather than being refused.
//
//   - [Worker] runs a function at a rate.
//   - [HTTPClient] is an [net/http.Client] that sends at a rate.
//   - [Transport] limits any client by any limiter: for each host, with bursts
//     or costs, or across processes through a shared storage.
//   - [NewReader] and [NewWriter] limit the bytes of a stream, by key.
//
// A rate is in events a second. They are evenly spaced, the first goes at once,
// and idle time is not saved up. 0.5 is one in two seconds, and math.Inf(1) is
// unlimited. A constructor panics on a rate that is zero, negative or NaN.
//
// A wait ends with its context and then costs nothing. If the deadline would be
// missed even with nobody ahead, the wait fails at once with an error that
// matches [context.DeadlineExceeded]. Nothing here needs closing.
package throttle
