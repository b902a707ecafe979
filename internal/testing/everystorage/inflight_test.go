package everystorage

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

func inFlight(s ratelimiter.Storage, key string, places int, lease time.Duration) ratelimiter.Bucket {
	return strict(s, algorithms.InFlight{}, 1).GetOrAdd(key).WithQuota(algorithms.Quota{Limit: places, Per: lease})
}

func remaining(t *testing.T, b ratelimiter.Bucket) int {
	r, err := b.Peek(context.Background())
	assert.NoError(t, err)
	return r.Remaining
}

const shortLease = 1500 * time.Millisecond

// holder takes two of three places, says so, and keeps them until it is killed.
func holder(kind string, addrs []string) {
	s, _ := connect(kind, addrs...)
	b := inFlight(s, "held", 3, shortLease)
	taken, err := b.Take(context.Background(), 2)
	if err != nil {
		log.Fatal(err)
	}
	defer b.Release(taken)
	fmt.Println(taken.Allowed)
	bufio.NewScanner(os.Stdin).Scan()
}

func TestAKilledProcesssPlacesComeBack(t *testing.T) {
	for _, kind := range sharedKinds {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			addrs := addrsOf(start(t, kind))
			cmd := exec.CommandContext(t.Context(), os.Args[0])
			cmd.Env, cmd.Stderr = append(os.Environ(), "HOLDER="+kind+" "+strings.Join(addrs, " ")), os.Stderr
			_, err := cmd.StdinPipe()
			require.NoError(t, err)
			out, err := cmd.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, cmd.Start())
			var holding bool
			_, err = fmt.Fscanln(out, &holding)
			require.True(t, holding, err)

			// Others' traffic neither takes the places of a live holder, nor keeps those of a dead one.
			b := inFlight(open(t, kind, addrs...), "held", 3, shortLease)
			visit := func() (left int) {
				r, err := b.Take(t.Context(), 1)
				assert.NoError(t, err)
				b.Release(r)
				return r.Remaining
			}
			assert.Never(t, func() bool { return visit() > 0 }, 2*shortLease, 20*time.Millisecond)
			require.NoError(t, cmd.Process.Kill())
			require.Error(t, cmd.Wait())
			assert.Eventually(t, func() bool { return visit() == 2 }, 20*time.Second, 20*time.Millisecond)
		})
	}
}

func TestProcessesShareTheirPlacesExactly(t *testing.T) {
	for _, kind := range sharedKinds {
		t.Run(kind, func(t *testing.T) {
			const places = 5
			addrs := addrsOf(start(t, kind))
			var running, overshoots atomic.Int64
			var wg sync.WaitGroup
			var b ratelimiter.Bucket
			for range 3 {
				b = inFlight(open(t, kind, addrs...), "busy", places, time.Minute)
				own := b
				for caller := range 8 {
					wg.Go(func() {
						for i := range 25 {
							ctx, cancel := context.WithTimeout(t.Context(), []time.Duration{time.Minute, time.Duration(i) * 100 * time.Microsecond}[caller%2])
							taken, err := own.WaitN(ctx, 1)
							if cancel(); err == nil {
								overshoots.Add(max(running.Add(1)-places, 0))
								time.Sleep(time.Millisecond)
								running.Add(-1)
							}
							own.Release(taken)
							own.Release(taken)
						}
					})
				}
			}
			wg.Wait()
			assert.Zero(t, overshoots.Load())
			assert.Eventually(t, func() bool { return remaining(t, b) == places }, 10*time.Second, 10*time.Millisecond, "a wait that was given up holds nothing")
		})
	}
}

func TestALeaseThatAResetClearedIsNotRestored(t *testing.T) {
	for _, kind := range []string{"redis", "memcached", "postgres"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			server := start(t, kind)[0]
			b, other := inFlight(open(t, kind, server.Addr), "key", 2, shortLease), inFlight(open(t, kind, server.Addr), "key", 2, shortLease)
			taken, err := b.Take(t.Context(), 1)
			require.NoError(t, err)
			defer b.Release(taken)
			require.NoError(t, other.Reset(t.Context()))
			assert.Never(t, func() bool { return remaining(t, other) < 2 }, shortLease, 20*time.Millisecond)
		})
	}
}

func TestTenThousandPlacesAreRenewedInAFewCalls(t *testing.T) {
	const places, lease = 10_000, 10 * time.Second // so that a busy machine renews them in time
	for name, keys := range map[string]int{"on one key": 1, "on a key each": places} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := start(t, "redis")[0]
			l, q := strict(open(t, "redis", server.Addr), algorithms.InFlight{}, 1), algorithms.Quota{Limit: places / keys, Per: lease}
			defer l.Close()
			var wg sync.WaitGroup
			for caller := range 200 {
				wg.Go(func() {
					for i := caller; i < places; i += 200 {
						r, err := l.GetOrAdd(strconv.Itoa(i%keys)).WithQuota(q).Take(t.Context(), 1)
						assert.True(t, r.Allowed, err)
					}
				})
			}
			wg.Wait()
			server.Command("CONFIG RESETSTAT")
			time.Sleep(lease + time.Second)
			calls := regexp.MustCompile(`evalsha:calls=(\d+)`).FindStringSubmatch(server.Command("INFO commandstats"))
			require.NotNil(t, calls)
			n, _ := strconv.Atoi(calls[1])
			assert.Less(t, n, places/10)
			assert.Zero(t, remaining(t, inFlight(open(t, "redis", server.Addr), "0", q.Limit, lease)))
		})
	}
}

func TestAReleaseInAnOutageIsSentAfterIt(t *testing.T) {
	for _, kind := range []string{"redis", "memcached", "postgres"} {
		t.Run(kind, func(t *testing.T) {
			server, template := start(t, kind)[0], algorithms.NewInFlight(2, time.Hour)
			b, other := usual(t, "api", template, kind, server.Addr).GetOrAdd("key"), usual(t, "api", template, kind, server.Addr).GetOrAdd("key")
			first, err := b.Take(t.Context(), 1)
			require.NoError(t, err)
			second, err := b.Take(t.Context(), 1)
			require.NoError(t, err)
			require.Zero(t, remaining(t, other))

			server.Freeze()
			for range 4 { // until nothing is sent any more
				b.Release(first)
			}
			b.Release(second)
			server.Thaw()
			assert.Eventually(t, func() bool { return remaining(t, other) == 2 }, 20*time.Second, 20*time.Millisecond)
		})
	}
}
