// Soak has two parts, each of half the duration that it is given. The first is in
// pressure.go. The second runs two instances of the service on one Redis,
// under hot keys and a flood of new ones, while their rules are
// reloaded and Redis is killed and restarted. It fails unless every request is
// answered, no key gets more than is promised, and memory and goroutines come
// back down.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/ratelimiter/ratelimiter/bench/measure"
	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

func main() {
	duration, err := time.ParseDuration(os.Args[len(os.Args)-1])
	if err != nil || duration < 40*time.Second {
		log.Fatal("usage: soak DURATION, of at least 40s")
	}
	if err := errors.Join(underPressure(duration/2), soak(duration/2)); err != nil {
		log.Fatal("FAILED\n", err)
	}
	log.Print("passed")
}

const (
	instances = 2
	hotLimit  = 50
	hotPer    = time.Second
	dayLimit  = 200

	// recovery is how long after a restart the instances may still decide alone.
	recovery = 3 * time.Second
)

// file differs with each version, in a rule that comes first.
func file(version int) string {
	return fmt.Sprintf(`{"routes": [
		{"route": "/unused/%d", "limit": 1, "interval": "1s"},
		{"route": "/hot", "algorithm": "SlidingWindowLog", "limit": %d, "interval": %q},
		{"route": "/day", "algorithm": "FixedWindowCounter", "limit": %d, "interval": "30d"},
		{"route": "/new", "limit": 1, "interval": "5s"},
		{"route": "/new/*", "algorithm": "SlidingWindowCounter", "limit": 9, "interval": "5s"}
	]}`, version, hotLimit, hotPer, dayLimit)
}

// A span is the time from sending a request to its answer, or that of an outage.
type span struct{ from, to time.Time }

func soak(duration time.Duration) error {
	var t measure.Servers
	defer t.Close()
	redis, binary := testserver.Redis(&t), measure.Must(servicetest.Build(t.TempDir()))
	var services []*servicetest.Service
	var idle []footprint
	for range instances {
		s := servicetest.Start(&t, file(0), binary, "-storage", "redis://"+redis.Addr)
		services, idle = append(services, s), append(idle, footprintOf(s))
	}

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	traffic := startTraffic(ctx, services)
	var outages []span
	version, cycles := 0, max(int(duration/time.Minute), 1)
	reloadFor := func(d time.Duration) {
		for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(500 * time.Millisecond) {
			version++
			for _, s := range services {
				if s.Replace(file(version)); version%2 == 0 {
					measure.Check(s.Cmd.Process.Signal(syscall.SIGHUP))
				}
			}
		}
	}
	for range cycles {
		cycle := duration / time.Duration(cycles)
		reloadFor(cycle * 4 / 10)
		killed := time.Now()
		redis.Kill()
		reloadFor(cycle * 2 / 10)
		redis.Start()
		outages = append(outages, span{killed, time.Now().Add(recovery)})
		reloadFor(cycle * 4 / 10)
		log.Printf("%d answers; %v; %v", traffic.answers.Load(), footprintOf(services[0]), footprintOf(services[1]))
	}
	stop()
	errs := []error{traffic.check(outages, duration)}

	servicetest.Transport.CloseIdleConnections()
	for i, s := range services {
		reloads, degraded := s.Metric(`ratelimiter_reloads_total{result="ok"}`), s.Metric("ratelimiter_degraded_decisions_total")
		log.Printf("instance %d: %d reloads, %d decisions made alone", i, reloads, degraded)
		if reloads < version/2 || degraded == 0 {
			errs = append(errs, fmt.Errorf("instance %d missed the %d reloads or the outages", i, version))
		}
	}
	return errors.Join(append(errs, settle(services, idle, redis))...)
}

type footprint struct{ goroutines, heapMB, residentMB int }

func footprintOf(s *servicetest.Service) footprint {
	return footprint{s.Metric("go_goroutines"), s.Metric("go_memstats_heap_alloc_bytes") >> 20, s.Metric("process_resident_memory_bytes") >> 20}
}

func (f footprint) String() string {
	return fmt.Sprintf("%d goroutines, %d MB heap, %d MB resident", f.goroutines, f.heapMB, f.residentMB)
}

// settle waits for the janitor, which comes once a minute, and the collector, which may take two more.
func settle(services []*servicetest.Service, idle []footprint, redis *testserver.Server) error {
	for deadline := time.Now().Add(5 * time.Minute); ; time.Sleep(time.Second) {
		var keys int
		measure.Must(fmt.Sscanf(redis.Command("DBSIZE"), ":%d", &keys))
		var now []footprint
		down := []bool{keys <= 1} // the one of /day
		for i, s := range services {
			f := footprintOf(s)
			now = append(now, f)
			down = append(down, f.goroutines <= idle[i].goroutines+5, f.heapMB <= idle[i].heapMB+8, f.residentMB <= idle[i].residentMB+40)
		}
		state := fmt.Sprintf("%d keys in Redis; instances at %q, from %q", keys, now, idle)
		if !slices.Contains(down, false) {
			log.Print("came back down: ", state)
			return nil
		}
		if time.Now().After(deadline) {
			return errors.New("did not come back down: " + state)
		}
	}
}
