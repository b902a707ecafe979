package main

import (
	"debug/elf"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/internal/testing/envoytest"
)

// This needs no Docker: it runs the build line, and then the command lines that Docker would make.
func TestTheImagesCommand(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the image is for Linux")
	}
	dockerfile, err := os.ReadFile("../../deploy/envoy.Dockerfile")
	require.NoError(t, err)
	assert.Contains(t, string(dockerfile), "\nCOPY --from=build /out/ratelimit /bin/ratelimit\n")
	assert.Contains(t, string(dockerfile), "\nENTRYPOINT [\"/bin/ratelimit\"]\n")
	assert.NotContains(t, string(dockerfile), "\nCMD")

	binary := t.TempDir() + "/ratelimit"
	line := regexp.MustCompile(`(?m)^RUN (.*go build.* -o )/out/ratelimit( .*)$`).FindStringSubmatch(string(dockerfile))
	require.NotNil(t, line)
	build := exec.Command("sh", "-c", line[1]+`"$OUT"`+line[2])
	build.Dir, build.Env = "../..", append(os.Environ(), "OUT="+binary)
	out, err := build.CombinedOutput()
	require.NoError(t, err, string(out))
	executable, err := elf.Open(binary)
	require.NoError(t, err)
	defer executable.Close()
	assert.Nil(t, executable.Section(".interp"), "the image has no dynamic loader")

	s := envoytest.New(t, "{domain: edge, descriptors: [{key: user, rate_limit: {unlimited: true}}]}", "BACKEND_TYPE=memory")
	for _, args := range [][]string{{"check", s.Dir}, {binary, "check", s.Dir}} {
		check := exec.Command(binary, args...)
		check.Env = s.Environ
		out, err = check.CombinedOutput()
		require.NoError(t, err, string(out))
		assert.Contains(t, string(out), "edge.user: ")
	}
	_, err = s.Start(binary).Client()(t.Context(), envoytest.Request("edge", "user=a"))
	assert.NoError(t, err, "with no arguments it serves, as under Istio's command")
}
