//go:build unix

package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

const (
	admitted = "200 GET /; X-Rate-Limit-Key: k"
	refused  = "429 GET /; X-Rate-Limit-Key: k"
	unsaved  = "ratelimiter_storage_unsaved"
)

// A host starts instances that have one rule file and one state directory.
type host struct {
	t            *testing.T
	rules, state string
}

func newHost(t *testing.T) host {
	return host{t, write(t, "rules.json", limitOf(1)), filepath.Join(t.TempDir(), "not", "yet")}
}

func (h host) launch(flags ...string) *servicetest.Service {
	s := servicetest.New(h.t, "")
	s.File = h.rules
	s.Cmd = servicetest.Run(h.t, s.Output, slices.Concat([]string{"env", "STATE_DIRECTORY=" + h.state, binary}, s.Flags(flags...))...)
	return s
}

func (h host) start(flags ...string) *servicetest.Service {
	s := h.launch(flags...)
	s.Listening()
	return s
}

// runOnce starts an instance, checks its answers and stops it.
func (h host) runOnce(flags []string, steps ...string) *servicetest.Service {
	h.t.Helper()
	s := h.start(flags...)
	servicetest.Expect(h.t, s.URL, steps...)
	require.NoError(h.t, s.Cmd.Process.Signal(syscall.SIGTERM))
	require.NoError(h.t, s.Cmd.Wait(), s.Log())
	return s
}

func statePath(s *servicetest.Service) string { return s.Await(`usage is saved" path=(\S+)`)[1] }

func TestARestartKeepsUsageByDefault(t *testing.T) {
	h := newHost(t)
	path := statePath(h.runOnce(nil, admitted, refused))
	assert.Equal(t, h.state, filepath.Dir(path))
	info, err := os.Stat(h.state)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o700), info.Mode().Perm())

	h.runOnce([]string{"-storage=memory"}, admitted)
	h.runOnce([]string{"-p", testserver.FreeAddr(t)}, admitted)
	other := h
	other.rules = filepath.Join(t.TempDir(), "link.json")
	require.NoError(t, os.Symlink(h.rules, other.rules))
	other.runOnce(nil, admitted)

	s := h.start("-max-keys=1")
	servicetest.Expect(t, s.URL, refused, "503 GET /; X-Rate-Limit-Key: another")
	assert.Equal(t, []int{1, 1, 0}, []int{s.Metric("ratelimiter_keys"), s.Metric("ratelimiter_keys_refused_total"), s.Metric(unsaved)})
}

func TestANamedFileMustOpen(t *testing.T) {
	h := newHost(t)
	flags := []string{"-storage=file:" + filepath.Join(t.TempDir(), "Usage.db")}
	h.runOnce(flags, admitted)
	servicetest.Expect(t, h.start(flags...).URL, refused)
	for flag, want := range map[string]string{flags[0]: "in use by another process", flags[0] + ".d/below": "no such file", "-storage=file:" + h.rules: "not a ratelimiter storage"} {
		s := h.launch(flag)
		assert.EqualError(t, s.Cmd.Wait(), "exit status 1")
		assert.Contains(t, s.Log(), want)
	}
	assert.NoDirExists(t, h.state)
}

func TestWithoutItsStateFileItDoesNotStart(t *testing.T) {
	unwritable, damaged, locked := newHost(t), newHost(t), newHost(t)
	unwritable.state = filepath.Join(unwritable.rules, "below")
	require.NoError(t, os.Truncate(statePath(damaged.runOnce(nil, admitted)), 10_000))
	locked.start() // on any port, so there is no telling that it will ever leave
	for h, why := range map[host]string{unwritable: "not a directory", damaged: "damaged", locked: "in use"} {
		s := h.launch()
		assert.EqualError(t, s.Cmd.Wait(), "exit status 1")
		assert.Regexp(t, "(?s)the state file.*"+why+".*-storage=memory", s.Log())
	}
}

func TestAQuickRestartWaitsForTheDrain(t *testing.T) {
	held, released := make(chan bool), make(chan bool)
	backend := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		held <- true
		select {
		case <-released:
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(backend.Close)
	h, flags := newHost(t), []string{"-p", testserver.FreeAddr(t), "-upstream", backend.URL}
	old := h.start(flags...)
	twin := h.launch(flags...)
	assert.EqualError(t, twin.Cmd.Wait(), "exit status 1")
	assert.Contains(t, twin.Log(), "-p: listen")

	var next *servicetest.Service
	drains(t, old, func() { <-held }, func() {
		impatient := h.launch(flags...)
		impatient.Await("waiting for the previous instance")
		require.NoError(t, impatient.Cmd.Process.Signal(syscall.SIGTERM))
		assert.NoError(t, impatient.Cmd.Wait())

		next = h.launch(flags...)
		next.Await("waiting for the previous instance")
		close(released)
	})
	next.Listening()
	servicetest.Expect(t, next.URL, refused)
}

func TestAFullDisk(t *testing.T) {
	// The limit is in blocks of 512 or 1024 bytes. Either way there is room for a new file, and not for these keys.
	if os.Getpagesize() > 4096 {
		t.Skip("a new file is larger with such pages")
	}
	s := servicetest.Start(t, limitOf(1), "sh", "-c", `ulimit -f 64 && exec "$@"`, "sh", binary)
	assert.Zero(t, s.Metric(unsaved))
	for i := range 1000 {
		servicetest.Expect(t, s.URL, fmt.Sprint(admitted, i))
	}
	s.Await("storage trouble.*file too large.*free some space")
	assert.Equal(t, 1, s.Metric(unsaved))
	servicetest.Expect(t, s.URL, admitted, refused)
	require.NoError(t, s.Cmd.Process.Signal(syscall.SIGTERM))
	assert.EqualError(t, s.Cmd.Wait(), "exit status 1")
	assert.Contains(t, s.Log(), "the last changes were not written")
}
