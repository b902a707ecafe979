package service_test

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/command"
	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
)

// run has a service that does start stop at once.
func run(t *testing.T, args ...string) (exit int, output string) {
	env := map[string]string{"STATE_DIRECTORY": t.TempDir()}
	ctx, stop := context.WithCancel(context.Background())
	stop()
	var out strings.Builder
	exit = command.Command{Version: "v9", Getenv: func(name string) string { return env[name] }, Stdout: &out, Stderr: &out}.Run(ctx, args)
	return exit, out.String()
}

func TestCommandLines(t *testing.T) {
	good, bad := servicetest.New(t, oneRule).File, servicetest.New(t, `{"route": []}`).File
	counting := servicetest.New(t, routes(`"route": "/", "limit": 1, "countStatus": 401, "plans": {"pro": {"limit": 2}}`)).File
	taken := strings.TrimPrefix(start(t, oneRule).URL, "http://")
	for _, c := range []struct {
		args   string
		exit   int
		output string
	}{
		{"", 0, "listening address=127.0.0.1:"},
		{"-log-json", 0, `"msg":"listening"`},
		{"-h", 0, `(default "127.0.0.1:4000")`},
		{"-version", 0, "ratelimiter v9 (go"},
		{"check", 0, "1 per hour for each caller"},
		{"check BAD GOOD", 1, `line 1: unknown field "route"`},
		{"check COUNTING", 0, "only a response of 401 counts"},
		{"check -mode=nginx COUNTING", 1, "nginx mode never sees a response"},
		{"-mode=default check COUNTING", 1, "nothing chooses one"},
		{"check -upstream=http://localhost COUNTING", 1, "nothing chooses one"},
		{"check -mode=envoy", 2, "use default, traefik"},
		{"check -upstream=127.0.0.1:39110", 2, "-upstream must be a URL like"},
		{"check -upstream=ftp://x", 2, "-upstream must be a URL like"},
		{"check -shadow", 0, "shadow"},
		{"-f BAD", 1, `line 1: unknown field "route"`},
		{"-f absent.json", 1, "absent.json"},
		{"-p " + taken, 1, "-p: listen"},
		{"-admin " + taken, 1, "-admin: listen"},
		{"GOOD", 2, "a rule file goes after -f"},
		{"-port 1", 2, "not defined: -port"},
		{"-mode envoy", 2, "use default, traefik, caddy or nginx"},
		{"-mode nginx -upstream http://localhost", 2, "takes no -mode"},
		{"-upstream localhost:1", 2, "-upstream must be a URL like"},
		{"-upstream http://u:s3cret@[", 2, "-upstream must be a URL like"},
		{"-admin :0", 2, "needs a token"},
		{"-admin 0.0.0.0:0", 2, "needs a token"},
		{"-max-keys -1", 2, "must not be negative"},
		{"-storage-timeout 0", 2, "must be positive"},
		{"-storage file:", 2, "needs a path"},
		{"-storage file://GOOD.db", 0, "storage=file"},
		{"-storage-ca GOOD", 2, "need a storage with TLS"},
		{"-storage s3cret@localhost", 2, "unknown storage"},
		{"-storage redis://:s3cret@localhost/db", 2, "Redis URL is not valid"},
		{"-storage redis+cluster://:s3cret@localhost?x=1", 2, "Redis URL is not valid"},
		{"-storage redis+sentinel://:s3cret@localhost", 2, "needs the master's name"},
		{"-storage redis+other://:s3cret@localhost", 2, "unknown storage"},
		{"-storage redis://localhost -storage-ca GOOD", 2, "need a storage with TLS"},
		{"-storage rediss://localhost -storage-ca GOOD", 1, "holds no certificate"},
		{"-storage rediss://localhost -storage-cert GOOD", 2, "go together"},
		{"-storage rediss://localhost -storage-cert GOOD -storage-key GOOD", 1, ": tls: failed"},
		{"-storage memcached://u:s3cret@localhost", 2, "takes no password"},
	} {
		args := []string{"-f", good, "-p", "0"}
		for arg := range strings.FieldsSeq(c.args) {
			args = append(args, strings.NewReplacer("GOOD", good, "BAD", bad, "COUNTING", counting).Replace(arg))
		}
		exit, output := run(t, args...)
		assert.Equal(t, c.exit, exit, c.args)
		assert.Contains(t, output, c.output, c.args)
		assert.NotContains(t, output, "s3cret")
	}
}

func TestASitesTrafficNeverGoesUnderTheSampleRules(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, flag := range []string{"-upstream=http://localhost", "-mode=nginx"} {
		exit, output := run(t, "-p=0", flag)
		assert.Equal(t, 1, exit)
		assert.Contains(t, output, "name a rule file with -f")
	}
}

func TestSampleRulesUntilTheDefaultFileExists(t *testing.T) {
	t.Chdir(t.TempDir())
	s := servicetest.New(t, "")
	serve(t, s, map[string]string{"STATE_DIRECTORY": "state"}, []string{"-p", "0", "-admin", "0"})
	assert.NoDirExists(t, "state", "the sample's usage is not worth keeping")
	curl := s.Await(`curl -i -H '(.*)' ` + s.URL + `(\S+)`)
	step := " GET " + curl[2] + "; " + curl[1]
	expect(t, s.URL, "200"+step, "200"+step, "200"+step, "429"+step)

	require.NoError(t, os.Mkdir("config", 0o700))
	require.NoError(t, os.WriteFile("config/config.json", []byte(oneRule), 0o600))
	s.Await("reloaded")
	expect(t, s.URL, "200"+step)
	_, output := run(t, "-p", "0")
	assert.Contains(t, output, "rules=1")
	assert.NotContains(t, output, "sample")
}
