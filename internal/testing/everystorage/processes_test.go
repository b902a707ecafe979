package everystorage

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
)

const racedLimit = 1500

func TestMain(m *testing.M) {
	logging.Disable()
	if args := strings.Fields(os.Getenv("RACER")); len(args) > 0 {
		racer(args[0], args[1:])
		return
	}
	if args := strings.Fields(os.Getenv("HOLDER")); len(args) > 0 {
		holder(args[0], args[1:])
		return
	}
	if args := strings.Fields(os.Getenv("SPENDER")); len(args) > 0 {
		spender(args[0], args[1:])
		return
	}
	m.Run()
}

// racer makes 800 calls under each algorithm when it reads a line, and prints how many passed.
func racer(kind string, addrs []string) {
	s, _ := connect(kind, addrs...)
	start := bufio.NewScanner(os.Stdin)
	for _, a := range everyAlgorithm {
		start.Scan()
		passed, err := hammer(strict(s, a, racedLimit).GetOrAdd("raced"), 8, 100)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(passed)
	}
}

func hammer(b ratelimiter.Bucket, callers, calls int) (int, error) {
	var passed atomic.Int64
	var failure atomic.Pointer[error]
	failure.Store(new(error))
	var wg sync.WaitGroup
	for range callers {
		wg.Go(func() {
			for range calls {
				if r, err := b.Take(context.Background(), 1); err != nil {
					failure.Store(&err)
				} else if r.Allowed {
					passed.Add(1)
				}
			}
		})
	}
	wg.Wait()
	return int(passed.Load()), *failure.Load()
}

func TestFourProcessesAdmitExactlyTheLimit(t *testing.T) {
	for _, kind := range []string{"redis", "cluster", "memcached", "postgres"} {
		t.Run(kind, func(t *testing.T) { raceProcesses(t, kind, os.Args[0], os.Args[0], os.Args[0], os.Args[0]) })
	}
}

// Each release has this same test program.
func TestAFleetInTheMiddleOfAnUpgradeSharesALimit(t *testing.T) {
	t.Run("8287921", func(t *testing.T) { raceRelease(t, "8287921", "./internal/everystorage", "redis", "memcached") })
	t.Run("c66e15e", func(t *testing.T) {
		raceRelease(t, "c66e15e", "./internal/testing/everystorage", "redis", "memcached", "postgres")
	})
}

func raceRelease(t *testing.T, release, folder string, kinds ...string) {
	dir := t.TempDir()
	archive, program := filepath.Join(dir, "release.tar"), filepath.Join(dir, "release.exe")
	if out, err := exec.Command("git", "-C", "../../..", "archive", "-o", archive, release).CombinedOutput(); err != nil {
		t.Skipf("this needs commit %s in the clone: %v: %s", release, err, out)
	}
	for _, args := range [][]string{{"tar", "-xf", archive}, {"go", "test", "-c", "-vet=off", "-o", program, folder}} {
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Dir = dir
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) { raceProcesses(t, kind, program, os.Args[0], program, os.Args[0]) })
	}
}

// raceProcesses runs each program as a racer, all on one new storage.
func raceProcesses(t *testing.T, kind string, programs ...string) {
	env := append(os.Environ(), "RACER="+kind+" "+strings.Join(addrsOf(start(t, kind)), " "))
	var starts []io.Writer
	var counts []io.Reader
	for _, program := range programs {
		cmd := exec.CommandContext(t.Context(), program)
		cmd.Env, cmd.Stderr = env, os.Stderr
		in, err := cmd.StdinPipe()
		require.NoError(t, err)
		out, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() })
		starts, counts = append(starts, in), append(counts, out)
	}
	for _, a := range everyAlgorithm {
		_, err := fmt.Fprintln(io.MultiWriter(starts...))
		require.NoError(t, err)
		total := 0
		for _, count := range counts {
			var passed int
			_, err := fmt.Fscanln(count, &passed)
			require.NoError(t, err)
			total += passed
		}
		assert.Equal(t, racedLimit, total, a.Name())
	}
}
