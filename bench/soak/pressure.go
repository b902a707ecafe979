package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/bench/measure"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
	"github.com/ratelimiter/ratelimiter/storage/redisstore"
)

const (
	members    = 3
	keysOfKind = 12 // enough for every node to have some
	ledgerSize = 1_000_000
	ages       = 1000 * time.Hour
)

// A member stands for one process: it has its own client, and remembers for itself.
type member struct {
	lockouts, users, global, ledger *ratelimiter.BucketLimiter

	admitted [keysOfKind]atomic.Int64 // to its own keys of the ledger
}

func newMember(t *measure.Servers, seed string, proxies map[string]*testserver.Proxy) *member {
	// The dialer only puts the distance in between; all else is the client's default.
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{seed}, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, proxies[addr].Addr)
	}})
	t.Cleanup(func() { client.Close() })
	s := redisstore.New(client, redisstore.Options{})
	open := func(name string, template ratelimiter.Limiter) *ratelimiter.BucketLimiter {
		l := measure.Must(ratelimiter.New(template, ratelimiter.Options{Storage: s, Name: name, OnError: func(error) {}}))
		t.Cleanup(func() { l.Close() })
		return l
	}
	return &member{
		lockouts: open("lockouts", algorithms.NewSlidingWindowLog(5, ages)),
		users:    open("users", algorithms.NewSlidingWindowLog(20, time.Second)),
		global:   open("global", algorithms.NewTokenBucket(1000, time.Second, 0)),
		ledger:   open("ledger", algorithms.NewFixedWindow(ledgerSize, ages)),
	}
}

// A tally counts answers, and keeps the first that was wrong.
type tally struct {
	answers, degraded, wrong atomic.Int64
	first                    atomic.Pointer[error]
}

func (t *tally) expect(allowed bool, key string, r ratelimiter.Result, err error) {
	if t.answers.Add(1); r.Degraded {
		t.degraded.Add(1)
	}
	if err != nil || r.Allowed != allowed {
		t.wrong.Add(1)
		t.first.CompareAndSwap(nil, new(errors.Join(fmt.Errorf("%s at %s: %+v", key, time.Now().Format(time.StampMilli), r), err)))
	}
}

// underPressure runs a fleet on a distant cluster while, together, its CPU is starved,
// one node is full, one freezes, one fails over, and some keys are hammered. It fails
// if a key that was seen to be blocked or exhausted is admitted, if one within its
// limits is refused, or if afterwards the storage does not hold what was admitted.
func underPressure(duration time.Duration) error {
	logging.Disable()
	var t measure.Servers
	defer t.Close()
	nodes := testserver.RedisCluster(&t)
	master, replica := nodes[0], testserver.Replica(&t, nodes, nodes[0])
	proxies := map[string]*testserver.Proxy{}
	for _, node := range append(nodes, replica) {
		proxies[node.Addr] = testserver.NewProxy(&t, node.Addr, 20*time.Millisecond)
	}

	var results tally
	var traffic sync.WaitGroup
	ctx, stop := context.WithCancel(context.Background())
	var fleet []*member
	for i := range members {
		fleet = append(fleet, newMember(&t, nodes[1].Addr, proxies))
		fleet[i].learnLockouts(i == 0, &results)
	}
	for i, m := range fleet {
		m.start(ctx, i, &traffic, &results)
	}
	for end := time.Now().Add(duration); time.Now().Before(end); master, replica = replica, master {
		press(nodes[1], nodes[2], master, replica)
		log.Printf("under pressure: %d answers, %d degraded, %d wrong", results.answers.Load(), results.degraded.Load(), results.wrong.Load())
	}
	stop()
	traffic.Wait()

	var errs []error
	if first := results.first.Load(); first != nil {
		errs = append(errs, fmt.Errorf("%d answers were wrong; the first: %w", results.wrong.Load(), *first))
	}
	if results.degraded.Load() == 0 {
		errs = append(errs, errors.New("no pressure was felt"))
	}
	auditor := newMember(&t, nodes[1].Addr, proxies)
	for i, m := range fleet {
		for key := range keysOfKind {
			held := ledgerSize - measure.Must(auditor.ledger.GetOrAdd(fmt.Sprint(i, "-", key)).Peek(context.Background())).Remaining
			if admitted := int(m.admitted[key].Load()); held != admitted {
				errs = append(errs, fmt.Errorf("member %d admitted %d to key %d, and the storage holds %d", i, admitted, key, held))
			}
		}
	}
	return errors.Join(errs...)
}

func (m *member) learnLockouts(first bool, results *tally) {
	for i := range keysOfKind {
		b := m.lockouts.GetOrAdd(fmt.Sprint(i))
		if first && i%2 == 0 {
			measure.Must(b.Take(context.Background(), 5))
		} else if first {
			measure.Check(b.Block(context.Background(), ages))
		}
		r, err := b.Take(context.Background(), 1)
		results.expect(false, "lockout", r, err)
	}
}

func (m *member) start(running context.Context, number int, traffic *sync.WaitGroup, results *tally) {
	ctx := context.Background()
	every := func(gap time.Duration, call func()) {
		traffic.Go(func() {
			for ; running.Err() == nil; time.Sleep(gap) {
				call()
			}
		})
	}
	asUser := func(user string) (ratelimiter.Result, error) {
		rs, err := ratelimiter.TakeAll(ctx, ratelimiter.Charge{Bucket: m.users.GetOrAdd(user), Cost: 1}, ratelimiter.Charge{Bucket: m.global.GetOrAdd("all"), Cost: 1})
		return rs.Strictest(), err
	}
	for i := range keysOfKind {
		own := fmt.Sprint(number, "-", i)
		every(time.Millisecond<<(i/2*2), func() { // from hammering to one call a second
			r, err := m.lockouts.GetOrAdd(fmt.Sprint(i)).Take(ctx, 1)
			results.expect(false, "lockout", r, err)
		})
		every(time.Millisecond, func() { _, _ = asUser("greedy") })
		every(100*time.Millisecond, func() {
			r, err := asUser(own)
			results.expect(true, "user", r, err)
		})
		every(20*time.Millisecond, func() {
			r, err := m.ledger.GetOrAdd(own).Take(ctx, 1)
			results.expect(true, "ledger", r, err)
			m.admitted[i].Add(1)
		})
	}
}

// press applies every pressure at once, and then leaves the cluster time to mend.
func press(full, frozen, master, replica *testserver.Server) {
	time.Sleep(2 * time.Second)
	var relieved atomic.Bool
	var hashers sync.WaitGroup
	for range 8 {
		hashers.Go(func() {
			for sum := [32]byte{}; !relieved.Load(); {
				sum = sha256.Sum256(sum[:])
			}
		})
	}
	full.Command("CONFIG SET maxmemory 1")
	frozen.Freeze()
	master.Freeze()
	time.Sleep(3 * time.Second)
	replica.Command("CLUSTER FAILOVER TAKEOVER")
	time.Sleep(2 * time.Second)
	relieved.Store(true)
	hashers.Wait()
	frozen.Thaw()
	time.Sleep(3 * time.Second)
	full.Command("CONFIG SET maxmemory 0")
	master.Thaw()
	for !strings.Contains(master.Command("INFO replication"), "master_link_status:up") {
		time.Sleep(100 * time.Millisecond)
	}
	time.Sleep(5 * time.Second)
}
