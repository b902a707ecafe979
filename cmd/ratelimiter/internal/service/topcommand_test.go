package service_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/command"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

func TestTopCommand(t *testing.T) {
	s, quiet := start(t, oneRule, "-admin-token", "s3cret"), start(t, oneRule)
	expect(t, s.URL, "200 GET /a"+alice, "429 GET /a"+alice)
	admin := strings.TrimPrefix(s.Admin, "http://")
	_, port, _ := strings.Cut(quiet.Admin, "127.0.0.1:")
	for _, c := range []struct {
		args, token string
		exit        int
		output      string
	}{
		{"top -admin " + admin, "s3cret\n", 0, `(?s)alice +1 +no +[0-9a-f]{16}\n.*Bearer \$RATELIMITER_ADMIN_TOKEN`},
		{"top -json -admin-token s3cret -admin " + s.Admin, "old", 0, `"key": "alice"`},
		{"-admin-token s3cret -admin " + admin + " top", "", 0, "alice"},
		{"top -admin " + port, "", 0, "refused nobody"},
		{"top -admin :" + port, "", 0, "refused nobody"},
		{"top -admin " + admin, "", 1, "needs its token"},
		{"top -admin " + admin, "s3cret2", 1, "refused the token"},
		{"top -admin " + s.URL, "", 1, "not of its -p"},
		{"top -admin " + testserver.FreeAddr(t), "", 1, "no answer from .* start the service with -admin"},
		{"top -admin s3cret@" + admin, "", 2, "a host and a port"},
		{"top -admin " + admin + " extra", "", 2, "only flags"},
		{"top -h", "", 0, `default "127.0.0.1:4001"`},
	} {
		var out strings.Builder
		program := command.Command{Getenv: func(string) string { return c.token }, Stdout: &out, Stderr: &out}
		assert.Equal(t, c.exit, program.Run(t.Context(), strings.Fields(c.args)), c.args)
		assert.Regexp(t, c.output, out.String(), c.args)
		assert.NotContains(t, out.String(), "s3cret")
	}
}
