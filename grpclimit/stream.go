package grpclimit

import (
	"context"
	"sync/atomic"

	"google.golang.org/grpc"
)

// A serverStream is an admitted stream as its handler gets it.
type serverStream struct {
	grpc.ServerStream
	interceptor   *Interceptor
	ctx           context.Context
	method        string
	messageLimits []limit

	// A handler may send and receive on other goroutines than its own.
	sent    atomic.Bool
	refusal atomic.Pointer[error]
}

// serve ends the stream with the refusal of a message, whatever handler has made of
// that. The message is lost, and the client must learn that.
func (s *serverStream) serve(srv any, handler grpc.StreamHandler) error {
	err := handler(srv, s)
	if refusal := s.refusal.Load(); refusal != nil {
		return *refusal
	}
	return err
}

func (s *serverStream) Context() context.Context { return s.ctx }

func (s *serverStream) SendMsg(m any) error {
	err := s.ServerStream.SendMsg(m)
	if err == nil {
		s.sent.Store(true)
	}
	return err
}

// RecvMsg charges a message once it is read, so that its cost is known and the end of the stream is free.
func (s *serverStream) RecvMsg(m any) error {
	if refusal := s.refusal.Load(); refusal != nil {
		return *refusal
	}
	if err := s.ServerStream.RecvMsg(m); err != nil || len(s.messageLimits) == 0 {
		return err
	}
	in := s.interceptor
	_, err := in.decide(&Call{Context: s.ctx, Method: s.method, Request: m, clients: in.clients}, s.messageLimits, false)
	if err != nil {
		s.refusal.Store(new(err))
	}
	return err
}
