package envoy

import (
	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
)

// lightClient leaves as much of the CPU to the servers as gRPC's client can: it encodes
// each request once, and decodes no answer.
var lightClient = []grpc.DialOption{
	grpc.WithDefaultCallOptions(grpc.ForceCodecV2(passThrough{}), grpc.WaitForReady(true)),
	grpc.WithStaticConnWindowSize(1 << 20), grpc.WithStaticStreamWindowSize(1 << 20), grpc.WithDisableRetry(),
}

// encoded is a request as it goes on the wire.
type encoded []byte

type passThrough struct{}

func (passThrough) Name() string { return "proto" }

func (passThrough) Marshal(request any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(request.(encoded))}, nil
}

func (passThrough) Unmarshal(mem.BufferSlice, any) error { return nil }
