// Package testserver runs real servers on loopback for tests and benchmarks.
package testserver

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// T is the part of testing.TB that is needed, so that a benchmark program can stand in.
type T interface {
	Helper()
	Cleanup(func())
	TempDir() string
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// Require returns the path of a program. If it is missing the test is skipped,
// or fails when RATELIMITER_REQUIRE_SERVERS is 1.
func Require(t T, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		stop := t.Skipf
		if os.Getenv("RATELIMITER_REQUIRE_SERVERS") == "1" {
			stop = t.Fatalf
		}
		stop("%s is not on PATH; scripts/test.sh installs the programs that the tests need", program)
	}
	return path
}

// FreeAddr returns a loopback address on which nothing listens.
func FreeAddr(t T) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer l.Close()
	return l.Addr().String()
}

func check(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("testserver: %v", err)
	}
}

func port(addr string) string { return addr[strings.LastIndexByte(addr, ':')+1:] }

// A Server is a running process. It is killed when the test ends.
type Server struct {
	Addr string

	t           T
	argv        []string
	ping, reply string
	cmd         *exec.Cmd
	busPort     string // of a cluster node

	attr    *syscall.SysProcAttr // nil unless it runs as another user
	dataDir string               // of Postgres, which has a process for each connection
}

// Redis starts a redis-server that saves nothing, with any further arguments.
// RATELIMITER_REDIS can name another program, such as valkey-server.
func Redis(t T, args ...string) *Server {
	t.Helper()
	return redisServer(t, "save \"\"", args...)
}

// Sentinel starts a sentinel that watches master under the name "main".
func Sentinel(t T, master *Server) *Server {
	t.Helper()
	return redisServer(t, "sentinel monitor main 127.0.0.1 "+port(master.Addr)+" 1\nsentinel down-after-milliseconds main 500", "--sentinel")
}

func redisServer(t T, config string, args ...string) *Server {
	t.Helper()
	addr, dir := FreeAddr(t), t.TempDir()
	file := filepath.Join(dir, "redis.conf")
	check(t, os.WriteFile(file, []byte(config+"\n"), 0o600))
	argv := []string{Require(t, cmp.Or(os.Getenv("RATELIMITER_REDIS"), "redis-server")), file, "--bind", "127.0.0.1", "--port", port(addr), "--dir", dir}
	return launch(&Server{Addr: addr, t: t, argv: append(argv, args...), ping: "PING", reply: "+PONG"})
}

// Memcached starts a memcached, with any further arguments.
func Memcached(t T, args ...string) *Server {
	t.Helper()
	addr := FreeAddr(t)
	// -u is needed by root and ignored for others.
	argv := []string{Require(t, "memcached"), "-l", "127.0.0.1", "-p", port(addr), "-U", "0", "-u", "nobody"}
	return launch(&Server{Addr: addr, t: t, argv: append(argv, args...), ping: "version", reply: "VERSION"})
}

// RedisCluster starts three masters that share the slots evenly.
func RedisCluster(t T) []*Server {
	t.Helper()
	const slots, size = 16384, 3
	var nodes []*Server
	for i := range size {
		node := clusterNode(t)
		node.Command(fmt.Sprintf("CLUSTER ADDSLOTSRANGE %d %d", i*slots/size, (i+1)*slots/size-1))
		node.Command(fmt.Sprintf("CLUSTER SET-CONFIG-EPOCH %d", i+1))
		for _, other := range nodes {
			other.meet(node)
		}
		nodes = append(nodes, node)
	}
	for _, node := range nodes {
		node.await("CLUSTER INFO", fmt.Sprintf("cluster_state:ok\r\ncluster_slots_assigned:%d", slots))
	}
	return nodes
}

// Replica adds a node to a cluster, as the replica of one of its masters.
func Replica(t T, cluster []*Server, master *Server) *Server {
	t.Helper()
	replica, id := clusterNode(t), strings.Fields(master.Command("CLUSTER MYID"))[1]
	for _, node := range cluster {
		node.meet(replica)
	}
	replica.await("CLUSTER REPLICATE "+id, "+OK")
	replica.await("INFO replication", "master_link_status:up")
	for _, node := range cluster {
		node.await("CLUSTER NODES", "slave "+id)
	}
	return replica
}

func clusterNode(t T) *Server {
	bus := port(FreeAddr(t))
	node := Redis(t, "--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-require-full-coverage", "no", "--repl-diskless-sync-delay", "0")
	node.busPort = bus
	return node
}

func (s *Server) meet(node *Server) {
	s.Command(fmt.Sprintf("CLUSTER MEET 127.0.0.1 %s %s", port(node.Addr), node.busPort))
}

func launch(s *Server) *Server {
	s.t.Helper()
	s.t.Cleanup(s.Kill)
	s.Start()
	return s
}

// Start brings back a server that was killed, at the same address. Only Postgres keeps its data.
func (s *Server) Start() {
	s.t.Helper()
	s.cmd = exec.Command(s.argv[0], s.argv[1:]...)
	s.cmd.SysProcAttr = s.attr
	check(s.t, s.cmd.Start())
	s.await(s.ping, s.reply)
}

// Kill ends the server at once.
func (s *Server) Kill() {
	if s.cmd != nil && s.cmd.Process != nil {
		if s.dataDir != "" {
			s.signal("STOP") // so that it starts no more children
			s.signalChildren("KILL")
			defer s.freeSharedMemory()
		}
		_ = s.cmd.Process.Kill() // fails only if it has already ended
		_ = s.cmd.Wait()
	}
	s.cmd = nil
}

// Freeze stops the server, leaving its connections open.
func (s *Server) Freeze() {
	s.signal("STOP")
	defer s.signalChildren("STOP")       // last, when it can start no more
	for err := error(nil); err == nil; { // on a busy machine its threads run on for a while
		_, err = s.send(s.ping, 200*time.Millisecond)
	}
}

// Thaw undoes Freeze.
func (s *Server) Thaw() {
	s.signalChildren("CONT")
	s.signal("CONT")
}

func (s *Server) signal(name string) {
	check(s.t, exec.Command("sh", "-c", "kill -"+name+" "+strconv.Itoa(s.cmd.Process.Pid)).Run())
}

// Command sends one line of the server's text protocol and returns the start of the reply.
func (s *Server) Command(line string) string {
	s.t.Helper()
	reply, err := s.send(line, 10*time.Second)
	check(s.t, err)
	if strings.HasPrefix(reply, "-") {
		s.t.Fatalf("testserver: %s: %s", line, reply)
	}
	return reply
}

func (s *Server) send(line string, timeout time.Duration) (string, error) {
	conn, err := net.DialTimeout("tcp", s.Addr, time.Second)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(timeout)) // cannot fail on an open connection
	if _, err := fmt.Fprintf(conn, "%s\r\n", line); err != nil {
		return "", err
	}
	reply := make([]byte, 16<<10)
	n, err := conn.Read(reply)
	return string(reply[:n]), err
}

func (s *Server) await(line, want string) {
	s.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		reply, err := s.send(line, 10*time.Second)
		if strings.Contains(reply, want) {
			return
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("testserver: %s did not come up: %q, %v", s.argv[0], reply, err)
		}
	}
}
