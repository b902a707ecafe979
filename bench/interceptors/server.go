package interceptors

import (
	"context"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/ratelimiter/ratelimiter/bench/measure"
)

// throughServer times whole calls, whose client shares the cores with the server.
func throughServer() measure.Table {
	table := measure.Table{Title: "µs a gRPC call on loopback, 16 callers, 2 cores", Better: measure.Lower}
	for _, w := range []workload{{name: "served", perHour: generous}, {name: "refused", perHour: spent}} {
		var contenders []measure.Contender
		for _, lib := range libraries {
			contenders = append(contenders, measure.Contender{Name: lib.name, Sample: func() float64 { return w.nsThroughServer(lib) / 1000 }})
		}
		measure.OnCores(2, func() { table.Rows = append(table.Rows, measure.Compare(w.name, contenders...)) })
	}
	return table
}

func (w workload) nsThroughServer(lib library) float64 {
	intercept, stop := lib.open(w)
	defer stop()
	server := grpc.NewServer(grpc.UnaryInterceptor(intercept))
	defer server.Stop()
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "shop.Orders", Methods: []grpc.MethodDesc{{MethodName: "List", Handler: list}}}, nil)
	listener := measure.Must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { measure.Check(server.Serve(listener)) }()

	conn := measure.Must(grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer conn.Close()
	call := func(want codes.Code) {
		expect(conn.Invoke(context.Background(), method, new(emptypb.Empty), new(emptypb.Empty)), want)
	}
	call(codes.OK)
	return measure.NsPerOp(16, 1000, func(int, int) { call(w.want()) })
}

func list(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) { //nolint:revive // gRPC's order
	req := new(emptypb.Empty)
	if err := decode(req); err != nil {
		return nil, err
	}
	return intercept(ctx, req, info, reply)
}
