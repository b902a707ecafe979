// Package grpclimit limits the gRPC calls that a server takes, and paces those that a client makes.
//
//	limit := grpclimit.New(limiter, grpclimit.Options{})
//	server := grpc.NewServer(grpc.ChainUnaryInterceptor(limit.Unary), grpc.ChainStreamInterceptor(limit.Stream))
//
// With zero [Options] each peer address has its own allowance. A refusal is
// ResourceExhausted with a RetryInfo detail and a pushback for gRPC's own retries, or Unavailable if the limiter could not
// decide. The standard health checks are never limited.
//
// Behind a proxy, name it in [Client]: no forwarding metadata is believed otherwise.
// To limit by something other than the address, choose a [KeyFunc]. A call that
// lacks its key is limited by its address, never let through.
//
// A [Throttle] is the client's side: it makes calls wait, and pauses when the server asks.
package grpclimit
