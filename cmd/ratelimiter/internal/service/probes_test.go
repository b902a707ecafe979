package service_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

func TestProbesNeedNoTokenAndOpenNothingElse(t *testing.T) {
	const closed = `{"routes": [{"route": "/*", "limit": 0, "interval": "1h"}]}`
	for flag, onMainPort := range map[string]string{
		"-mode=default": "400", "-mode=nginx": "400", "-mode=caddy": "400", "-mode=traefik": "400",
		"-upstream=http://" + testserver.FreeAddr(t): "429",
	} {
		s := start(t, closed, flag, "-probes=0", "-admin-token=secret")
		expect(t, "http://"+s.Await(`probes=(\S+)`)[1], "200 GET /healthz; Host: 10.0.0.7", "200 GET /readyz; Host: 10.0.0.7",
			"404 GET /", "200 GET /metrics", "404 POST /v1/reset")
		expect(t, s.Admin, "200 GET /readyz", "200 GET /metrics", "401 GET /v1/top", "401 POST /v1/show")
		expect(t, s.URL, onMainPort+" GET /healthz", onMainPort+" GET /readyz")
	}
}

func TestBadServerFlags(t *testing.T) {
	s := start(t, oneRule)
	for _, c := range []struct {
		flag   string
		exit   int
		output string
	}{
		{"-probes=" + strings.TrimPrefix(s.URL, "http://"), 1, "-probes: listen"},
		{"-shutdown-delay=21s", 2, "from 0s to 20s"},
		{"-shutdown-delay=-1s", 2, "from 0s to 20s"},
		{"-upstream-host=client", 2, "needs -upstream"},
		{"-upstream-host=example.com", 2, "use client or upstream"},
	} {
		exit, output := run(t, "-f", s.File, "-p=0", c.flag)
		assert.Equal(t, c.exit, exit, c.flag)
		assert.Contains(t, output, c.output)
	}
}
