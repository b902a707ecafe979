package serverlimit

import (
	"container/list"
	"slices"
	"time"
)

const maxBudgets = 16

// A group is the requests to a host that draw on the same budgets, such as those
// for one model or one of GitHub's resources. Most hosts have only one.
type group struct {
	budgets []budget
	queue   list.List // of *waiter, in the order in which they go

	sent, unanswered load
	lastSent         instant

	// promised have been given room, and wait for the user's limits.
	promised       load
	lowestPromised int // priority
	lastPromised   instant
	lapses         uint64 // how often the promises have been dropped

	// What sent was at the start of the last two spans of travelTime.
	olderMark, newerMark load
	markedAt             instant
}

// readyAt returns when req fits every budget beside the requests that have been promised room.
func (g *group) readyAt(req *Request, promised load) (at instant) {
	for i := range g.budgets {
		at = max(at, g.budgets[i].readyAt(req.own, promised, g.unanswered, req.MaxBlock))
	}
	return at
}

// travelling returns the requests that may not have reached the server yet.
func (g *group) travelling(now instant) load {
	if age := now - g.markedAt; age >= 2*travelTime {
		g.olderMark, g.newerMark, g.markedAt = g.sent, g.sent, now
	} else if age >= travelTime {
		g.olderMark, g.newerMark, g.markedAt = g.newerMark, g.sent, g.markedAt+travelTime
	}
	return g.sent.minus(g.olderMark).atMost(g.unanswered)
}

func (g *group) send(req *Request, now instant) {
	req.overtaken = g.travelling(now)
	g.sent, g.unanswered, g.lastSent = g.sent.plus(req.own), g.unanswered.plus(req.own), now
	req.upTo = g.sent
	for i := range g.budgets {
		g.budgets[i].send(req.own, g.sent.count, now)
	}
}

// end records that a request is no longer unanswered.
func (g *group) end(a *answer) {
	g.unanswered = g.unanswered.minus(a.own)
	a.total, a.travelling = g.sent, g.travelling(a.received)
	for i := range g.budgets {
		g.budgets[i].window.end(a)
	}
}

// observe applies a report to its budget. One whose limit has changed starts afresh.
func (g *group) observe(o *observation) *budget {
	i := 0
	for i < len(g.budgets) && g.budgets[i].id != o.id {
		i++
	}
	switch {
	case i == maxBudgets:
		g.budgets = append(slices.Delete(g.budgets, 0, 1), newBudget(o, g.unanswered))
		i--
	case i == len(g.budgets):
		g.budgets = append(g.budgets, newBudget(o, g.unanswered))
	case o.limit != unknown && o.limit != g.budgets[i].limit:
		g.budgets[i] = newBudget(o, g.unanswered)
	}
	g.budgets[i].observe(o)
	return &g.budgets[i]
}

// served deals with the budgets that a served request's response did not mention. Many sites limit one
// path and say nothing on the rest, so the request is not charged, and a budget that it probed is forgotten.
func (g *group) served(a *answer, reports []report) {
	for i := len(g.budgets) - 1; i >= 0; i-- {
		switch b := &g.budgets[i]; {
		case slices.ContainsFunc(reports, func(p report) bool { return p.id == b.id }):
		case a.upTo.count == b.probe || a.upTo.count == b.window.first && !b.refillsEvenly():
			g.budgets = slices.Delete(g.budgets, i, i+1)
		default:
			b.bucket.spend(-b.amount(a.own), b.size, a.received)
			b.window.raise(b)
		}
	}
}

// usedUpUntil returns until when the server has said that it has no room for any request.
func (g *group) usedUpUntil(maxBlock time.Duration) (until instant) {
	for i := range g.budgets {
		if b := &g.budgets[i]; b.window.reported && b.window.least < 1 && b.unit != parallel && !b.refillsEvenly() {
			until = max(until, b.readyAt(load{1, 1}, load{}, load{}, maxBlock))
		}
	}
	return until
}
