//go:build unix

package main

import (
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

func TestExpress(t *testing.T) {
	const example = "../../examples/express"
	node := testserver.Require(t, "node")
	if _, err := os.Stat(example + "/node_modules/express"); err != nil {
		require.NotEqual(t, "1", os.Getenv("RATELIMITER_REQUIRE_SERVERS"), "run npm install in examples/express")
		t.Skip("run npm install in examples/express")
	}
	s, address := servicetest.Start(t, siteRules, binary), testserver.FreeAddr(t)
	_, port, _ := net.SplitHostPort(address)
	url := front(t, address, "env", "PORT="+port, "RATELIMITER_URL="+s.URL, node, example+"/server.js")
	assert.Equal(t, "1", limits(t, url).Header.Get("RateLimit-Remaining"))

	require.NoError(t, s.Cmd.Process.Kill())
	require.Error(t, s.Cmd.Wait())
	servicetest.Expect(t, url, "503 GET /hello")
}
