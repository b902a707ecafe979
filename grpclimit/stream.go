package grpclimit

import (
	"context"
	"sync/atomic"

	"google.golang.org/grpc"
)

// A serverStream is an admitted stream as its handler gets it.
type serverStream struct {
	grpc.ServerStream
	clients       *clients
	ctx           context.Context
	method        string
	messageLimits *limits // nil if there are none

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
	if err := s.ServerStream.RecvMsg(m); err != nil || s.messageLimits == nil {
		return err
	}
	call := &Call{Context: s.ctx, Method: s.method, Request: m, clients: s.clients}
	if d := s.messageLimits.Admit(s.ctx, call); !d.Allowed {
		s.refusal.Store(new(refuse(s.ctx, &d)))
		return *s.refusal.Load()
	}
	return nil // a message has no outcome, and holds no place
}
