package main

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

func TestTheFleetKeepsToOneLimit(t *testing.T) {
	out, err := exec.Command("go", "run", ".", testserver.Redis(t).Addr).CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Regexp(t, `^\+{40}\n`, string(out))
}
