//go:build unix

package file_test

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/core/boltlog"
	"github.com/ratelimiter/ratelimiter/storage/file"
)

const childPath = "RATELIMITER_TEST_FILE"

// child runs this test again in another process, where childPath is set.
func child(t *testing.T, path string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
	cmd.Env = append(os.Environ(), childPath+"="+path)
	return cmd
}

// The child lives in a bubble, so it spends most of its time writing, and a slow machine cannot make it
// late. In each of its seconds it charges one key, churns a full table, and then prints that key's use.
func TestKillAtRandomMoments(t *testing.T) {
	const limit, maxKeys = 1 << 30, 1500
	forever := algorithms.NewFixedWindow(limit, 50*365*day)
	if path := os.Getenv(childPath); path != "" {
		synctest.Test(t, func(t *testing.T) {
			fmt.Println("opening")
			l := newLimiter(t, open(t, path, maxKeys), "", forever)
			for {
				used := limit - take(t, l.GetOrAdd("counted"), 1000).Remaining
				for i := range 1000 {
					l.GetOrAdd(fmt.Sprint(used, " ", i)).Allow()
				}
				aSecondPasses()
				fmt.Println(used)
			}
		})
	}
	t.Parallel()
	path, random, used := newPath(t), rand.New(rand.NewPCG(3, 4)), 0
	for round := range 20 {
		cmd := child(t, path)
		out, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		lines := bufio.NewScanner(out)
		require.True(t, lines.Scan())
		next := func() bool {
			if !lines.Scan() {
				return false
			}
			used, err = strconv.Atoi(lines.Text())
			require.NoError(t, err)
			return true
		}
		for range round % 4 { // or it is killed while it opens
			require.True(t, next())
		}
		if round == 1 {
			_, err := file.Open(path, file.Options{})
			assert.ErrorIs(t, err, file.ErrLocked)
		}
		time.Sleep(time.Duration(random.Int64N(int64(50 * time.Millisecond))))
		require.NoError(t, cmd.Process.Kill())
		for more := true; more; {
			more = next()
		}
		require.ErrorContains(t, cmd.Wait(), "killed")

		s := open(t, copyOfAny(t, path), maxKeys) // a copy, so that the next child finds the file as this one left it
		saved := limit - peek(t, newLimiter(t, s, "", forever).GetOrAdd("counted")).Remaining
		require.Contains(t, []int{used, used + 1000}, saved, "round %d", round)
		require.NoError(t, s.Close())
		used = saved
	}
}

// copyOfAny is copyOf for a file that may not have been created yet.
func copyOfAny(t *testing.T, path string) string {
	if _, err := os.Stat(path); err != nil {
		return newPath(t)
	}
	return copyOf(t, path)
}

func TestAFullDisk(t *testing.T) {
	path := os.Getenv(childPath)
	if path == "" { // the limit on a file's size is the whole process's
		t.Parallel()
		out, err := child(t, newPath(t)).CombinedOutput()
		require.NoError(t, err, string(out))
		return
	}
	var ample syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &ample))
	fill := func() {
		require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 9000, Max: ample.Max}))
	}
	free := func() { require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &ample)) }
	defer free()

	synctest.Test(t, func(t *testing.T) {
		fill()
		_, err := file.Open(path, file.Options{})
		require.ErrorIs(t, err, syscall.EFBIG)
		free()

		s, heard := open(t, path, 0), make(chan error, 100)
		l, err := ratelimiter.New(algorithms.NewFixedWindow(1, day), ratelimiter.Options{Storage: s, Name: "daily", OnError: func(err error) { heard <- err }})
		require.NoError(t, err)
		defer l.Close()
		take(t, l.GetOrAdd("before"), 1)
		take(t, l.GetOrAdd("reset"), 1)
		aSecondPasses()

		fill()
		for _, key := range []string{"first", "second"} {
			take(t, l.GetOrAdd(key), 1)
			aSecondPasses()
			assert.False(t, l.GetOrAdd(key).Allow())
		}
		require.NoError(t, l.GetOrAdd("reset").Reset(t.Context()))
		require.NotEmpty(t, heard)
		err = <-heard
		assert.ErrorIs(t, err, ratelimiter.ErrStorage)
		assert.ErrorContains(t, err, "file too large")
		free()
		aSecondPasses()
		assert.Equal(t, 3, open(t, copyOf(t, path), 0).Stats().Keys, "it was tried again, with no new change")

		fill()
		take(t, l.GetOrAdd("lost"), 1)
		assert.ErrorContains(t, s.Close(), "file too large")
		free()
		assert.Equal(t, 3, open(t, path, 0).Stats().Keys)
	})
}

func TestAFileThatIsEmptiedWhileOpen(t *testing.T) {
	path := newPath(t)
	s, err := file.Open(path, file.Options{})
	require.NoError(t, err)
	require.NoError(t, os.Truncate(path, 0))
	take(t, daily(t, s, 1).GetOrAdd("a"), 1)
	assert.ErrorIs(t, s.Close(), boltlog.ErrDamaged)
	open(t, path, 0)
}
