package main

import (
	"context"
	"encoding/csv"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

// A period is one customer's billing month.
type period struct {
	customer   string
	start, end time.Time // in UTC, so that equal times are equal map keys
}

func periodOf(name string, month algorithms.Quota, t time.Time) period {
	start, end := month.Window(t)
	return period{name, start.UTC(), end.UTC()}
}

type usage struct {
	used     int
	included int // in the plan of the month's last call
	credit   int // from top-ups
}

func (s *service) update(p period, change func(*usage)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	u := s.ledger[p]
	change(&u)
	s.ledger[p] = u
}

// record is the limiter's OnEvent.
func (s *service) record(_ context.Context, e ratelimiter.Event) {
	if e.Charged == 0 || e.Result.Quota.Per != algorithms.Month {
		return // the limit on calls a minute has events too
	}
	plan, month, _ := s.lookUp(e.Key)

	// A settlement has the At of its take, so it is billed to that month however late it comes.
	s.update(periodOf(e.Key, e.Result.Quota, time.Unix(0, e.Result.At)), func(u *usage) {
		u.used += e.Charged
		if e.Verb != ratelimiter.VerbSettle {
			u.included = plan.unitsPerMonth
		}
	})

	// Not e.Result.Limit: a settlement has the limit of its take, from before any top-up.
	threshold := month.Limit * 80 / 100
	if before := e.Result.Used - e.Charged; before < threshold && threshold <= e.Result.Used {
		s.alert(e.Key, e.Result.Used, month.Limit)
	}
}

// export writes the months that have ended by the given time, as CSV.
func (s *service) export(w io.Writer, endedBy time.Time) error {
	var rows [][]string
	s.mu.Lock()
	for p, u := range s.ledger {
		if !p.end.After(endedBy) {
			overage := max(u.used-u.included-u.credit, 0)
			rows = append(rows, []string{
				p.customer, p.start.Format(time.RFC3339), p.end.Format(time.RFC3339),
				strconv.Itoa(u.used), strconv.Itoa(u.credit), strconv.Itoa(overage),
			})
		}
	}
	s.mu.Unlock()

	slices.SortFunc(rows, slices.Compare)
	header := []string{"customer", "start", "end", "used", "credit", "overage"}
	return csv.NewWriter(w).WriteAll(slices.Insert(rows, 0, header))
}
