//go:build unix

package main

import (
	"debug/elf"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

func TestDockerfilesBuildCommand(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the image is for Linux")
	}
	dir := t.TempDir()
	line := regexp.MustCompile(`(?m)^RUN (.*go build.* -o )/out(/.*)$`).FindStringSubmatch(read(t, "deploy/Dockerfile"))
	require.NotNil(t, line)
	build := exec.Command("sh", "-c", line[1]+`"$OUT"`+line[2])
	build.Dir, build.Env = "../..", append(os.Environ(), "OUT="+dir, "VERSION=v1.2.3")
	out, err := build.CombinedOutput()
	require.NoError(t, err, string(out))

	out, err = exec.Command(dir+"/ratelimiter", "-version").Output()
	require.NoError(t, err)
	assert.Contains(t, string(out), "ratelimiter v1.2.3")
	executable, err := elf.Open(dir + "/ratelimiter")
	require.NoError(t, err)
	defer executable.Close()
	assert.Nil(t, executable.Section(".interp"), "the image has no dynamic loader")
}

func TestComposeFile(t *testing.T) {
	compose := unpackaged(t, "docker-compose", "RATELIMITER_REQUIRE_COMPOSE")
	resolved, err := exec.Command(compose, "-f", "../../deploy/compose.yaml", "config", "--format=json").Output()
	require.NoError(t, err)
	var project struct {
		Services map[string]struct {
			Build   struct{ Context, Dockerfile string }
			Command []string
			Volumes []struct{ Source, Target string }
		}
	}
	require.NoError(t, json.Unmarshal(resolved, &project))
	service := project.Services["ratelimiter"]
	assert.FileExists(t, filepath.Join(service.Build.Context, "go.mod"))
	assert.FileExists(t, filepath.Join(service.Build.Context, service.Build.Dockerfile))
	require.NotEmpty(t, service.Volumes)
	config := service.Volumes[0]
	succeed(t, binary, "check", config.Source+find(t, "-f="+config.Target+`(\S+)`, strings.Join(service.Command, " ")))
}

// startAs runs the service with a deployment's arguments, but on the test's rules and on
// free loopback ports. It returns their URLs by the deployment's ports.
func startAs(t *testing.T, args []string) (*servicetest.Service, map[string]string) {
	s, urls, argv := servicetest.New(t, limitOf(1)), map[string]string{}, []string{binary}
	for _, arg := range args {
		switch flag, value, _ := strings.Cut(arg, "="); {
		case flag == "-f":
			arg = "-f=" + s.File
		case strings.Contains(value, ":"):
			address := testserver.FreeAddr(t)
			arg, urls[port(value)] = flag+"="+address, "http://"+address
		}
		argv = append(argv, arg)
	}
	s.Cmd = servicetest.Run(t, s.Output, argv...)
	s.Await("listening")
	return s, urls
}

func TestKubernetesManifest(t *testing.T) {
	manifest := read(t, "deploy/kubernetes.yaml")
	var args []string
	require.NoError(t, json.Unmarshal([]byte(find(t, `args: (.*)`, manifest)), &args))
	_, urls := startAs(t, args)

	probes := regexp.MustCompile(`Probe: \{httpGet: \{path: (\S+), port: (\d+)`).FindAllStringSubmatch(manifest, -1)
	require.Len(t, probes, 2)
	for _, probe := range probes {
		servicetest.Expect(t, urls[probe[2]], "200 GET "+probe[1]+"; Host: 10.0.0.7:"+probe[2])
	}
	servicetest.Expect(t, urls[find(t, `targetPort: (\d+)`, manifest)], "200 GET /; X-Rate-Limit-Key: k", "429 GET /; X-Rate-Limit-Key: k")
	servicetest.Expect(t, urls[find(t, `name: metrics, containerPort: (\d+)`, manifest)], "200 GET /metrics; Host: 10.0.0.7")
}

func TestSystemdUnit(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("systemd is for Linux")
	}
	const installed = "/usr/local/bin/ratelimiter"
	unit := read(t, "deploy/ratelimiter.service")

	t.Run("is valid", func(t *testing.T) {
		file := write(t, "ratelimiter.service", strings.ReplaceAll(unit, installed, binary))
		// An unknown setting is only a warning, and the machine's own units may have some.
		assert.NotContains(t, succeed(t, testserver.Require(t, "systemd-analyze"), "verify", file), "ratelimiter.service")
	})

	t.Run("starts and reloads", func(t *testing.T) {
		s, urls := startAs(t, strings.Fields(find(t, `ExecStart=`+installed+` (.*) \$FLAGS`, unit)))
		servicetest.Expect(t, urls["4000"], "200 GET /; X-Rate-Limit-Key: k", "429 GET /; X-Rate-Limit-Key: k")
		local := strings.NewReplacer(installed, binary, find(t, `-f=(\S+)`, unit), s.File, "$MAINPID", fmt.Sprint(s.Cmd.Process.Pid))
		for _, line := range regexp.MustCompile(`ExecReload=(.*)`).FindAllStringSubmatch(unit, -1) {
			succeed(t, strings.Fields(local.Replace(line[1]))...)
		}
		s.Await("reloaded")
	})
}
