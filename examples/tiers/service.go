package main

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

type plan struct {
	callsPerMinute, unitsPerMonth int
	overage                       bool // units past the month's limit are billed, not refused
}

var (
	free = plan{callsPerMinute: 60, unitsPerMonth: 100}
	pro  = plan{callsPerMinute: 600, unitsPerMonth: 1000, overage: true}
)

type customer struct {
	plan     plan
	signedUp time.Time // gives the billing day, and its zone
}

type service struct {
	limiter *ratelimiter.BucketLimiter
	alert   func(name string, used, limit int)

	// A real service keeps these in its database. Never hold mu
	// during a call on the limiter, because record locks it too.
	mu        sync.Mutex
	customers map[string]customer
	ledger    map[period]usage
}

func newService(alert func(name string, used, limit int)) (*service, error) {
	s := &service{alert: alert, customers: map[string]customer{}, ledger: map[period]usage{}}
	// The template only picks the algorithm, since every call brings its own quota.
	template := algorithms.NewCalendarWindow(1, time.Minute, time.Time{})
	var err error
	s.limiter, err = ratelimiter.New(template, ratelimiter.Options{OnEvent: s.record, DeleteAfter: time.Hour})
	return s, err
}

func (s *service) signUp(name string, p plan, at time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.customers[name] = customer{p, at}
}

// changePlan applies at once, and the month's usage carries over.
func (s *service) changePlan(name string, p plan) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c, ok := s.customers[name]; ok {
		s.customers[name] = customer{p, c.signedUp}
	}
}

// topUp raises a customer's limit until the next billing day.
func (s *service) topUp(name string, units int) {
	_, month, ok := s.lookUp(name)
	if !ok {
		return
	}
	s.update(periodOf(name, month, time.Now()), func(u *usage) { u.credit += units })
}

// lookUp returns a customer's plan, and this month's quota with its top-ups.
func (s *service) lookUp(name string) (p plan, month algorithms.Quota, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, ok := s.customers[name]
	month = algorithms.Quota{Limit: c.plan.unitsPerMonth, Per: algorithms.Month, Anchor: c.signedUp}
	month.Limit += s.ledger[periodOf(name, month, time.Now())].credit
	return c.plan, month, ok
}

// charge decides one call. If it is allowed, the result is the month's, and can be settled.
func (s *service) charge(ctx context.Context, name string, units int) (ratelimiter.Result, error) {
	p, quota, ok := s.lookUp(name)
	if !ok {
		return ratelimiter.Result{}, fmt.Errorf("no customer %q", name)
	}
	key := s.limiter.GetOrAdd(name)
	minute := key.WithQuota(algorithms.Quota{Limit: p.callsPerMinute, Per: time.Minute})
	month := key.WithQuota(quota)

	if p.overage {
		if r, err := minute.Take(ctx, 1); err != nil || !r.Allowed {
			return r, err
		}
		return month.Spend(ctx, units)
	}

	// A call that one limit refuses costs nothing under the other.
	results, err := ratelimiter.TakeAll(ctx, ratelimiter.Charge{Bucket: minute, Cost: 1}, ratelimiter.Charge{Bucket: month, Cost: units})
	if err != nil {
		return ratelimiter.Result{}, err
	}
	if r := results.Strictest(); !r.Allowed {
		return r, nil
	}
	return results[1], nil
}

// settle corrects a charge once its real cost is known.
func (s *service) settle(ctx context.Context, name string, charged ratelimiter.Result, units int) error {
	return s.limiter.GetOrAdd(name).Settle(ctx, charged, units)
}

// ServeHTTP is the usage page.
func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	name := r.FormValue("customer") // a real page takes this from the login
	_, month, ok := s.lookUp(name)
	if !ok {
		http.NotFound(w, r)
		return
	}
	now, err := s.limiter.GetOrAdd(name).WithQuota(month).Peek(r.Context())
	if err != nil {
		http.Error(w, "try again soon", http.StatusServiceUnavailable)
		return
	}
	_, end := month.Window(time.Now()) // ResetAfter is 0 in an unused month
	fmt.Fprintf(w, "%d of %d units used until %s\n", now.Used, now.Limit, end.Format(time.RFC3339))
}
