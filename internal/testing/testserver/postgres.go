package testserver

import (
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// PostgresURL is for the superuser of the Postgres or PgBouncer at addr.
func PostgresURL(addr string) string {
	return "postgres://postgres@" + addr + "/postgres?sslmode=disable"
}

// Postgres starts a new cluster that trusts every user, with any further arguments.
// Unless they say otherwise it never waits for the disk.
func Postgres(t T, args ...string) *Server {
	t.Helper()
	Require(t, "pkill")
	bin := postgresPrograms(t)
	dir, attr := unprivileged(t)
	initdb := exec.Command(filepath.Join(bin, "initdb"), "-D", dir, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
	initdb.SysProcAttr, initdb.Dir = attr, dir
	if out, err := initdb.CombinedOutput(); err != nil {
		t.Fatalf("testserver: initdb: %v: %s", err, out)
	}
	addr := FreeAddr(t)
	argv := []string{
		filepath.Join(bin, "postgres"), "-D", dir, "-h", "127.0.0.1", "-p", port(addr), "-k", "",
		"-c", "fsync=off", "-c", "dynamic_shared_memory_type=mmap", // a kill then leaves none outside dir
	}
	return launch(&Server{Addr: addr, t: t, argv: append(argv, args...), ping: login(), reply: loggedIn, attr: attr, dataDir: dir})
}

// PgBouncer starts one in transaction mode. Its clients take turns on three connections.
// Any settings, such as "auth_type = md5", replace the usual ones. The password is then "secret".
func PgBouncer(t T, postgres *Server, settings ...string) *Server {
	t.Helper()
	program, addr := Require(t, firstOf("pgbouncer", "/usr/sbin/pgbouncer")), FreeAddr(t)
	dir, attr := unprivileged(t)
	file, users := filepath.Join(dir, "pgbouncer.ini"), filepath.Join(dir, "users.txt")
	check(t, os.WriteFile(users, []byte(`"postgres" "secret"`+"\n"), 0o644))
	check(t, os.WriteFile(file, fmt.Appendf(nil, `[databases]
postgres = host=127.0.0.1 port=%s user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
auth_file = %s
%s
`, port(postgres.Addr), port(addr), users, strings.Join(settings, "\n")), 0o644))
	return launch(&Server{Addr: addr, t: t, argv: []string{program, file}, ping: login(), reply: authentication, attr: attr})
}

// postgresPrograms returns their folder, which Debian and Homebrew keep off PATH.
func postgresPrograms(t T) string {
	t.Helper()
	initdb, err := filepath.EvalSymlinks(Require(t, firstOf("initdb",
		"/usr/lib/postgresql/*/bin/initdb", "/opt/homebrew/opt/postgresql*/bin/initdb",
		"/usr/local/opt/postgresql*/bin/initdb", "/home/linuxbrew/.linuxbrew/opt/postgresql*/bin/initdb")))
	check(t, err)
	return filepath.Dir(initdb)
}

// firstOf returns program if that is on PATH or no pattern matches, and otherwise a match.
func firstOf(program string, patterns ...string) string {
	if _, err := exec.LookPath(program); err == nil {
		return program
	}
	for _, pattern := range patterns {
		if found, _ := filepath.Glob(pattern); len(found) > 0 {
			return found[len(found)-1]
		}
	}
	return program
}

// unprivileged returns a folder for a program that refuses to run as root, and how to run it.
func unprivileged(t T) (dir string, attr *syscall.SysProcAttr) {
	t.Helper()
	dir, err := os.MkdirTemp("", "testserver") // another user could not reach t.TempDir
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	attr, err = dropRoot(dir)
	check(t, err)
	return dir, attr
}

const (
	authentication = "R\x00\x00\x00"                         // starts a request for a password, and also loggedIn
	loggedIn       = authentication + "\x08\x00\x00\x00\x00" // the message AuthenticationOk
)

// login returns a StartupMessage of protocol 3.0.
func login() string {
	const body = "\x00\x03\x00\x00user\x00postgres\x00database\x00postgres\x00\x00"
	return string(binary.BigEndian.AppendUint32(nil, uint32(4+len(body)))) + body
}

// signalChildren goes by their parent, since each child of Postgres has a process group of its own.
func (s *Server) signalChildren(name string) {
	if s.dataDir != "" {
		_ = exec.Command("pkill", "-"+name, "-P", strconv.Itoa(s.cmd.Process.Pid)).Run() // fails if there are none
	}
}

// freeSharedMemory removes the System V segment of a Postgres that was killed. Those outlive
// their processes, and a system has few.
func (s *Server) freeSharedMemory() {
	const segmentLine = 6 // its key and its id
	file := filepath.Join(s.dataDir, "postmaster.pid")
	text, _ := os.ReadFile(file) // it may not have got so far
	if lines := strings.Split(string(text), "\n"); len(lines) > segmentLine {
		if fields := strings.Fields(lines[segmentLine]); len(fields) == 2 {
			_ = exec.Command("ipcrm", "-m", fields[1]).Run()
		}
	}
	_ = os.Remove(file)
}
