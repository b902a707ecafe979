// Package envoytest runs an Envoy rate limit service on loopback, ours or the original, for tests and benchmarks.
package envoytest

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	ratelimit "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

// A Service is one instance, on ports of its own.
type Service struct {
	Dir                        string // of its files
	GRPC, HTTP, Debug, Metrics string // addresses
	Environ                    []string
	Output                     *os.File  // for it to log to
	Cmd                        *exec.Cmd // set by Start

	t testserver.T
}

// New prepares a Service with one file, and the variables of Istio's sample manifest. Later ones win.
func New(t testserver.T, yaml string, environ ...string) *Service {
	t.Helper()
	root := t.TempDir()
	s := &Service{Dir: filepath.Join(root, "ratelimit", "config"), t: t}
	s.Environ = []string{
		"RUNTIME_ROOT=" + root, "RUNTIME_SUBDIRECTORY=ratelimit", "RUNTIME_WATCH_ROOT=false", "RUNTIME_IGNOREDOTFILES=true",
		"USE_STATSD=false", "REDIS_SOCKET_TYPE=tcp",
	}
	for prefix, address := range map[string]*string{"": &s.HTTP, "GRPC_": &s.GRPC, "DEBUG_": &s.Debug} {
		*address = testserver.FreeAddr(t)
		host, port, _ := net.SplitHostPort(*address)
		s.Environ = append(s.Environ, prefix+"HOST="+host, prefix+"PORT="+port)
	}
	s.Metrics = testserver.FreeAddr(t)
	s.Environ = append(append(s.Environ, "PROMETHEUS_ADDR="+s.Metrics), environ...)

	s.check(os.MkdirAll(s.Dir, 0o700))
	s.Write("limits.yaml", yaml)
	var err error
	s.Output, err = os.Create(filepath.Join(root, "log"))
	s.check(err)
	t.Cleanup(func() { s.Output.Close() })
	return s
}

// Write saves a file of the service's folder.
func (s *Service) Write(name, text string) {
	s.t.Helper()
	s.check(os.WriteFile(filepath.Join(s.Dir, name), []byte(text), 0o600))
}

// Start runs a binary until the test ends.
func (s *Service) Start(binary string) *Service {
	s.t.Helper()
	s.Cmd = exec.Command(binary)
	s.Cmd.Env, s.Cmd.Stdout, s.Cmd.Stderr = s.Environ, s.Output, s.Output
	s.check(s.Cmd.Start())
	s.t.Cleanup(s.Kill)
	s.AwaitStart()
	return s
}

// Kill ends the process, if it has not ended.
func (s *Service) Kill() {
	_ = s.Cmd.Process.Kill()
	_ = s.Cmd.Wait()
}

// AwaitStart waits until it answers over HTTP.
func (s *Service) AwaitStart() {
	s.t.Helper()
	if !servicetest.Eventually(func() bool { _, err := servicetest.Try("GET", "http://"+s.HTTP+"/healthcheck", ""); return err == nil }) {
		s.t.Fatalf("envoytest: it did not start:\n%s", s.Log())
	}
}

// Log returns all that the service has written.
func (s *Service) Log() string {
	log, err := os.ReadFile(s.Output.Name())
	s.check(err)
	return string(log)
}

// Dial returns a connection without TLS, unless the options give it some.
func (s *Service) Dial(opts ...grpc.DialOption) *grpc.ClientConn {
	s.t.Helper()
	conn, err := grpc.NewClient(s.GRPC, append([]grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy()}, opts...)...)
	s.check(err)
	s.t.Cleanup(func() { conn.Close() })
	return conn
}

// A Client calls the one method.
type Client func(context.Context, *rls.RateLimitRequest) (*rls.RateLimitResponse, error)

// Client has a connection of its own, and waits for that to be ready.
func (s *Service) Client() Client {
	client := rls.NewRateLimitServiceClient(s.Dial(grpc.WithDefaultCallOptions(grpc.WaitForReady(true))))
	return func(ctx context.Context, req *rls.RateLimitRequest) (*rls.RateLimitResponse, error) {
		return client.ShouldRateLimit(ctx, req)
	}
}

// Request takes descriptors such as "user=alice,path=/a".
func Request(domain string, descriptors ...string) *rls.RateLimitRequest {
	req := &rls.RateLimitRequest{Domain: domain}
	for _, text := range descriptors {
		descriptor := new(ratelimit.RateLimitDescriptor)
		for entry := range strings.SplitSeq(text, ",") {
			key, value, _ := strings.Cut(entry, "=")
			descriptor.Entries = append(descriptor.Entries, &ratelimit.RateLimitDescriptor_Entry{Key: key, Value: value})
		}
		req.Descriptors = append(req.Descriptors, descriptor)
	}
	return req
}

func (s *Service) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("envoytest: %v", err)
	}
}
