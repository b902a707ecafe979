package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
)

const (
	callers = 32
	hotKeys = 4
)

type traffic struct {
	wg      sync.WaitGroup
	answers atomic.Int64

	mu       sync.Mutex
	hot      [hotKeys][]span // the requests that were allowed
	day      []span          // likewise
	failures int
	first    error
}

func startTraffic(ctx context.Context, services []*servicetest.Service) *traffic {
	t := new(traffic)
	for caller := range callers {
		url := services[caller%instances].URL
		t.wg.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				t.ask(url+"/hot", fmt.Sprint(i%hotKeys), &t.hot[i%hotKeys])
				t.ask(url+"/day", "key", &t.day)
				t.ask(url+"/new", fmt.Sprint(caller, "-", i), nil)
			}
		})
	}
	return t
}

// ask notes a request in allowed, if it is. With nowhere to note it, it has to be.
func (t *traffic) ask(url, key string, allowed *[]span) {
	sent := time.Now()
	reply, err := servicetest.Try("GET", url, "", "X-Rate-Limit-Key: "+key)
	took := span{sent, time.Now()}
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case reply.Status == http.StatusOK && allowed != nil:
		*allowed = append(*allowed, took)
	case reply.Status == http.StatusOK, reply.Status == http.StatusTooManyRequests && allowed != nil:
	default:
		if t.failures++; t.first == nil {
			t.first = errors.Join(fmt.Errorf("%s: %d %s", url, reply.Status, reply.Body), err)
		}
		return
	}
	t.answers.Add(1)
}

// check holds the traffic to the promises. While Redis is up a key gets its limit
// and no more. Redis restarts empty, and in an outage each instance enforces the
// limit by itself, so each of those may add one allowance.
func (t *traffic) check(outages []span, duration time.Duration) error {
	t.wg.Wait()
	var errs []error
	if t.failures > 0 {
		errs = append(errs, fmt.Errorf("%d requests were not rightly answered; the first: %w", t.failures, t.first))
	}
	for key, allowed := range t.hot {
		calm, disturbed := busiest(allowed, outages)
		log.Printf("hot key %d: %d allowed; the most in %v was %d with Redis up and %d around an outage", key, len(allowed), hotPer, calm, disturbed)
		if calm > hotLimit || disturbed > hotLimit*(2+instances) || len(allowed) < hotLimit*int(duration/hotPer)/2 {
			errs = append(errs, fmt.Errorf("hot key %d got too much or too little for a limit of %d", key, hotLimit))
		}
	}
	var early int
	for _, s := range t.day {
		if s.to.Before(outages[0].from) {
			early++
		}
	}
	most := dayLimit * (1 + len(outages)) // each instance knows that it is exhausted, so only the restarts add any
	log.Printf("long-lived key: %d allowed of at most %d, %d before the first outage", len(t.day), most, early)
	if early != dayLimit || len(t.day) > most {
		errs = append(errs, fmt.Errorf("the long-lived key did not get exactly its limit of %d", dayLimit))
	}
	return errors.Join(errs...)
}

// busiest returns the most requests that were certainly decided within one
// hotPer: of the windows that touch no outage, and of those that do.
func busiest(allowed, outages []span) (calm, disturbed int) {
	slices.SortFunc(allowed, func(a, b span) int { return a.from.Compare(b.from) })
	for i, first := range allowed {
		end, n := first.from.Add(hotPer), 0
		for _, s := range allowed[i:] {
			if !s.from.Before(end) {
				break
			}
			if s.to.Before(end) {
				n++
			}
		}
		if slices.ContainsFunc(outages, func(o span) bool { return o.from.Before(end) && first.from.Before(o.to) }) {
			disturbed = max(disturbed, n)
		} else {
			calm = max(calm, n)
		}
	}
	return calm, disturbed
}
