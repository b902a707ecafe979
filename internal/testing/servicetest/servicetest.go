// Package servicetest runs the service on loopback for tests and benchmarks.
package servicetest

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

const module = "github.com/ratelimiter/ratelimiter"

// Build builds the service into dir, as the Dockerfile does, and returns its path.
func Build(dir string) (string, error) { return BuildCommand(dir, "ratelimiter") }

// BuildCommand is Build for any folder of cmd.
func BuildCommand(dir, name string) (string, error) {
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	if err != nil {
		return "", fmt.Errorf("finding the module: %w", err)
	}
	binary := filepath.Join(dir, name+".exe") // Windows needs the suffix, and no other system minds
	build := exec.Command("go", "build", "-trimpath", "-o", binary, "./cmd/"+name)
	build.Dir, build.Env = strings.TrimSpace(string(root)), append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building: %w\n%s", err, out)
	}
	return binary, nil
}

// A Service is one instance, on ports of its own.
type Service struct {
	URL, Admin string    // set by Listening
	File       string    // of its rules
	Output     *os.File  // for it to log to
	Cmd        *exec.Cmd // set by Start

	t testserver.T
}

// New prepares a Service, for a caller that runs it in some way of its own.
func New(t testserver.T, rules string) *Service {
	t.Helper()
	dir := t.TempDir()
	s := &Service{File: filepath.Join(dir, "rules.json"), t: t}
	s.Replace(rules)
	var err error
	s.Output, err = os.Create(filepath.Join(dir, "log"))
	s.check(err)
	t.Cleanup(func() { s.Output.Close() })
	return s
}

// Flags has it read File and pick free ports.
func (s *Service) Flags(more ...string) []string {
	return append([]string{"-f", s.File, "-p", "127.0.0.1:0", "-admin", "127.0.0.1:0"}, more...)
}

// Start runs a command line, followed by [Service.Flags], until the test ends.
func Start(t testserver.T, rules string, argv ...string) *Service {
	t.Helper()
	s := New(t, rules)
	s.Cmd = Run(t, s.Output, slices.Concat(argv, s.Flags())...)
	s.Listening()
	return s
}

// Run runs any program until the test ends. It gets a state directory of its own, so
// that a service finds no earlier usage and leaves none in the user's home.
func Run(t testserver.T, output io.Writer, argv ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr = output, output
	cmd.Env = append(os.Environ(), "STATE_DIRECTORY="+t.TempDir())
	if err := cmd.Start(); err != nil {
		t.Fatalf("servicetest: %v", err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // fails only if it has already ended
		_ = cmd.Wait()
	})
	return cmd
}

// Listening waits until the service is, and notes where.
func (s *Service) Listening() {
	s.t.Helper()
	found := s.Await(`listening address=(\S+) .* admin=(\S+)\n`)
	s.URL, s.Admin = "http://"+found[1], "http://"+found[2]
}

// Log returns all that the service has written.
func (s *Service) Log() string {
	s.t.Helper()
	log, err := os.ReadFile(s.Output.Name())
	s.check(err)
	return string(log)
}

// Await waits for the log to match a pattern, and returns the submatches.
func (s *Service) Await(pattern string) []string {
	s.t.Helper()
	re := regexp.MustCompile(pattern)
	if !Eventually(func() bool { return re.MatchString(s.Log()) }) {
		s.t.Fatalf("servicetest: %s is not in the log:\n%s", pattern, s.Log())
	}
	return re.FindStringSubmatch(s.Log())
}

// Eventually reports whether done comes true within half a minute.
func Eventually(done func() bool) bool {
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if done() {
			return true
		}
	}
	return false
}

// Replace saves new rules as an editor does, by renaming another file over the old.
func (s *Service) Replace(rules string) {
	s.t.Helper()
	s.check(os.WriteFile(s.File+".new", []byte(rules), 0o600))
	s.check(os.Rename(s.File+".new", s.File))
}

// Metric returns the whole part of a series' value, or -1 if there is none.
func (s *Service) Metric(series string) int {
	s.t.Helper()
	_, rest, found := strings.Cut(Ask(s.t, "GET", s.Admin+"/metrics", "").Body, "\n"+series+" ")
	if !found {
		return -1
	}
	text, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(text, 64)
	s.check(err)
	return int(value)
}

func (s *Service) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("servicetest: %v", err)
	}
}

// A Reply is a whole response.
type Reply struct {
	Status int
	Header http.Header
	Body   string
}

// Transport keeps enough connections for a load, follows no redirect and uses no proxy.
var Transport = &http.Transport{MaxIdleConnsPerHost: 64, ResponseHeaderTimeout: 30 * time.Second}

// Try sends a request with headers such as "Name: value".
func Try(method, url, body string, headers ...string) (Reply, error) {
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return Reply{}, err
	}
	for _, header := range headers {
		if name, value, _ := strings.Cut(header, ": "); name == "Host" {
			request.Host = value
		} else {
			request.Header.Add(name, value)
		}
	}
	response, err := Transport.RoundTrip(request)
	if err != nil {
		return Reply{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return Reply{response.StatusCode, response.Header, string(text)}, err
}

// Ask is [Try] for a request that must be answered.
func Ask(t testserver.T, method, url, body string, headers ...string) Reply {
	t.Helper()
	reply, err := Try(method, url, body, headers...)
	if err != nil {
		t.Fatalf("servicetest: %v", err)
	}
	return reply
}

// Expect sends steps such as "429 GET /a; Name: value" to a server, and checks each status.
func Expect(t testserver.T, server string, steps ...string) {
	t.Helper()
	for i, step := range steps {
		parts := strings.Split(step, "; ")
		words := strings.Fields(parts[0])
		if reply := Ask(t, words[1], server+words[2], "", parts[1:]...); strconv.Itoa(reply.Status) != words[0] {
			t.Fatalf("step %d: %s: got %d %s", i+1, step, reply.Status, reply.Body)
		}
	}
}
