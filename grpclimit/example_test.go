package grpclimit_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/grpclimit"
)

func anHour(n int) *ratelimiter.BucketLimiter {
	return ratelimiter.NewBucketLimiter(algorithms.NewFixedWindow(n, time.Hour), time.Minute, ratelimiter.NewInMemoryStorage())
}

func ExampleNew() {
	limiter, err := ratelimiter.New(algorithms.NewTokenBucket(100, time.Minute, 20), ratelimiter.Options{})
	if err != nil {
		log.Fatal(err)
	}
	limit := grpclimit.New(limiter, grpclimit.Options{})
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(limit.Unary), grpc.ChainStreamInterceptor(limit.Stream))

	// Register your services and serve. Then:
	server.GracefulStop()
	limiter.Close()
}

func ExampleLimit() {
	perToken, perAddress := anHour(100), anHour(2)
	defer perToken.Close()
	defer perAddress.Close()

	limit := grpclimit.New(perToken, grpclimit.Options{
		Key:    grpclimit.Metadata("x-api-key"),
		Also:   []grpclimit.Limit{{Name: "address", Limiter: perAddress}},
		Client: grpclimit.Client{Trusted: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}},
	})

	info := &grpc.UnaryServerInfo{FullMethod: "/shop.Orders/List"}
	for _, madeUp := range []string{"a", "b", "c"} {
		ctx := metadata.NewIncomingContext(context.Background(), metadata.Pairs("x-api-key", madeUp))
		_, err := limit.Unary(ctx, nil, info, func(context.Context, any) (any, error) { return nil, nil })
		fmt.Println(status.Code(err))
	}
	// Output:
	// OK
	// OK
	// ResourceExhausted
}

func ExampleOptions_eachMessage() {
	bandwidth := anHour(1 << 30)
	defer bandwidth.Close()

	limit := grpclimit.New(bandwidth, grpclimit.Options{
		EachMessage: true,
		MaxWait:     5 * time.Second,
		Cost: func(c *grpclimit.Call) int {
			message, _ := c.Request.(proto.Message) // nil at the opening of a stream
			return 100 + proto.Size(message)
		},
	})
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(limit.Unary), grpc.ChainStreamInterceptor(limit.Stream))
	defer server.Stop()
}

func ExampleThrottle() {
	limiter, target, creds := anHour(1000), "orders.example:443", insecure.NewCredentials()
	defer limiter.Close()

	pace := grpclimit.NewThrottle(limiter, grpclimit.ThrottleOptions{})
	conn, err := grpc.NewClient(target, grpc.WithTransportCredentials(creds),
		grpc.WithChainUnaryInterceptor(pace.Unary), grpc.WithChainStreamInterceptor(pace.Stream))
	if err != nil {
		log.Print(err)
		return
	}
	defer conn.Close()
}
