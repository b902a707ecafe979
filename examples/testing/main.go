// Testing is a program with a limit that takes an hour to come back. Its test does not take that long.
package main

import (
	"fmt"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

// A pager wakes each person at most twice in any hour.
type pager struct {
	limiter *ratelimiter.BucketLimiter
	send    func(person string)
}

func newPager(send func(person string)) *pager {
	template := algorithms.NewSlidingWindowLog(2, time.Hour)
	return &pager{ratelimiter.NewBucketLimiter(template, time.Minute, ratelimiter.NewInMemoryStorage()), send}
}

func (p *pager) Page(person string) {
	if p.limiter.GetOrAdd(person).Allow() {
		p.send(person)
	}
}

func (p *pager) Close() error { return p.limiter.Close() }

func main() {
	p := newPager(func(person string) { fmt.Println("paging", person) })
	defer p.Close()
	for range 3 {
		p.Page("alice")
	}
}
