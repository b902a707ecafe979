package replay

import (
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
)

// A match is one request under one key of one rule.
type match struct {
	rule  int
	key   string
	quota algorithms.Quota
	demand

	refused, held bool
	demandCounted bool // this is the outcome of a request that was counted when it began to wait
	sameRequest   bool // as the match before it, under the same rule
}

// A counter adds matches to the tallies. It has a goroutine of its own, since that is a third of a replay's work.
type counter struct {
	batch      []match
	full, free chan []match
	done       chan struct{}

	// These are the goroutine's until stop returns.
	tallies    []tally // one for each rule
	axis       axis
	suggesting bool // each match is then of all the rules
}

const batchSize, batches = 1024, 4

func startCounter(rules []rulefile.Rule, suggesting bool) *counter {
	c := &counter{full: make(chan []match, batches), free: make(chan []match, batches), done: make(chan struct{}), suggesting: suggesting}
	for i := range rules {
		c.tallies = append(c.tallies, newTally(&rules[i], !suggesting))
	}
	for range batches - 1 {
		c.free <- nil
	}
	go func() {
		defer close(c.done)
		for batch := range c.full {
			c.count(batch)
			c.free <- batch[:0]
		}
	}()
	return c
}

// add takes the matches of one request.
func (c *counter) add(matches []match) {
	for i := 1; i < len(matches); i++ {
		matches[i].sameRequest = matches[i].rule == matches[i-1].rule
	}
	c.batch = append(c.batch, matches...)
	if len(c.batch) >= batchSize {
		c.full <- c.batch
		c.batch = <-c.free
	}
}

// stop returns once all has been counted.
func (c *counter) stop() {
	c.full <- c.batch
	close(c.full)
	<-c.done
}

func (c *counter) count(batch []match) {
	var hasOutcome bool // a request with several keys counts once
	for i := range batch {
		m := &batch[i]
		c.axis.extendTo(m.at, c.tallies)
		step, t := c.axis.step(m.at), &c.tallies[m.rule]
		if c.suggesting {
			for j := range c.tallies {
				m.quota = c.tallies[j].rule.Quota
				c.tallies[j].addDemand(m, step)
			}
			continue
		}

		var k *key
		if m.demandCounted {
			k = t.keys[m.key]
		} else {
			k = t.addDemand(m, step)
		}
		if m.refused {
			k.refuse(m.at)
		}
		hasOutcome = hasOutcome && m.sameRequest
		switch {
		case hasOutcome:
		case m.refused:
			t.refused.add(step)
			hasOutcome = true
		case m.held:
			t.held++
			hasOutcome = true
		}
	}
}
