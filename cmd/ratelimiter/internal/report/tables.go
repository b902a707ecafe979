package report

import (
	"fmt"
	"slices"
)

// A table is the same in the text and on the page. Its first column names the row, and the others are figures.
// Its cells are not yet escaped. One with no rows is not shown.
type table struct {
	Heads []string
	Rows  [][]string
}

func (t *table) add(cells ...string) { t.Rows = append(t.Rows, cells) }

func (r *Report) matchedRules() (matched []*Rule) {
	for i := range r.Rules {
		if r.Rules[i].Matched > 0 {
			matched = append(matched, &r.Rules[i])
		}
	}
	return matched
}

// maxUnmatched keeps the rules that matched nothing from burying the others.
const maxUnmatched = 10

// summary has a row for each of the given rules, in their order, and then for some that matched nothing.
// The note counts the rest of those.
func (r *Report) summary(matched []*Rule) (t table, note string) {
	if r.Suggesting {
		return suggestedLimits(matched), ""
	}
	rules, unmatched := slices.Clone(matched), 0
	for i := range r.Rules {
		if r.Rules[i].Matched == 0 {
			unmatched++
			if unmatched <= maxUnmatched {
				rules = append(rules, &r.Rules[i])
			}
		}
	}
	t.Heads = []string{"Rule", "Limit", "Requests", "Refused", "Keys", "Keys refused"}
	for _, rule := range rules {
		t.add(rule.title(), rule.quota(), number(rule.Matched), number(rule.Refused), number(rule.Keys), number(rule.KeysRefused))
	}
	if unmatched > maxUnmatched {
		note = count(unmatched-maxUnmatched, "more rule") + " matched nothing."
	}
	return t, note
}

func suggestedLimits(rules []*Rule) (t table) {
	for _, rule := range rules {
		t.Heads = []string{"Limit in"}
		row := []string{rule.Interval}
		for _, s := range rule.Suggestions {
			t.Heads = append(t.Heads, "To refuse "+s.target())
			row = append(row, fmt.Sprintf("%s (refuses %s)", s.limit(), number(s.KeysRefused)))
		}
		t.add(row...)
	}
	return t
}

func (r *Report) topKeys(rule *Rule, most int) table {
	t := table{Heads: []string{"Most refused keys", "Requests", "Refused", "Peak", "First (UTC)", "Last (UTC)"}}
	if r.Suggesting {
		t.Heads = []string{"Busiest clients", "Peak", "All requests"}
	}
	for _, k := range rule.Top[:min(most, len(rule.Top))] {
		name := k.Key
		if name == "" {
			name = "(empty)"
		}
		if r.Suggesting {
			t.add(name, number(k.Peak), number(k.Matched))
		} else if k.Refused > 0 {
			t.add(name, number(k.Matched), number(k.Refused), number(k.Peak), r.moment(k.FirstRefused), r.moment(k.LastRefused))
		}
	}
	return t
}

func (r *Rule) otherLimits() table {
	t := table{Heads: []string{"To refuse", "Lowest limit", "Keys refused"}}
	for _, s := range r.Suggestions {
		t.add(s.target()+" of the keys", s.limit(), number(s.KeysRefused))
	}
	return t
}

func (r *Rule) otherAlgorithms() table {
	t := table{Heads: []string{"At the same limit", "Refused", "Keys refused"}}
	for _, o := range r.Algorithms {
		name := o.Algorithm
		if name == r.Algorithm {
			name += " (this rule)"
		}
		t.add(name, number(o.Refused), number(o.KeysRefused))
	}
	return t
}
