package report

import (
	"fmt"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

func number(n int) string { return humanize.Comma(int64(n)) }

func count(n int, noun string) string { return english.Plural(n, noun, "") }

// share never rounds a few to none, or nearly all to all.
func share(part, whole int) string {
	percent := 100 * float64(part) / float64(max(whole, 1))
	switch {
	case part == 0:
		return "0%"
	case part == whole:
		return "100%"
	case percent < 0.1:
		return "<0.1%"
	case percent > 99.9:
		return ">99.9%"
	}
	return fmt.Sprintf("%.1f%%", percent)
}

// keyNoun is "client" when every key is a client address.
func (r *Report) keyNoun() string {
	if r.Suggesting {
		return "client"
	}
	return "key"
}

func (r *Report) peakMeaning() string {
	return "A " + r.keyNoun() + "'s peak is the lowest limit that would never have refused it."
}

func (r *Report) withinOneDay() bool {
	return r.From.UTC().Format(time.DateOnly) == r.To.UTC().Format(time.DateOnly)
}

// moment leaves out what the sentence on the log has already said.
func (r *Report) moment(at time.Time) string {
	switch {
	case r.withinOneDay():
		return at.UTC().Format(time.TimeOnly)
	case r.To.Sub(r.From) < 365*24*time.Hour:
		return at.UTC().Format("Jan 02 15:04:05")
	}
	return at.UTC().Format(time.DateTime)
}

func (r *Report) aboutLog() string {
	requests := r.Lines - r.Skipped
	if requests == 0 {
		return "The log has no requests."
	}
	to := r.To.UTC().Format(time.DateTime)
	if r.withinOneDay() {
		to = r.moment(r.To)
	}
	return fmt.Sprintf("Replayed %s from %s to %s UTC.", count(requests, "request"), r.From.UTC().Format(time.DateTime), to)
}

func (r *Report) verdict() string {
	switch {
	case r.Lines == r.Skipped:
		return ""
	case r.Suggesting:
		return "There is no rule file, so these are suggested limits for each client address."
	case r.Refused == 0:
		return "The rules would have refused none of them."
	}
	return fmt.Sprintf("The rules would have refused %s of them (%s).", number(r.Refused), share(r.Refused, r.Lines-r.Skipped))
}

func (r *Report) aboutSkipped() string {
	if r.Skipped == 0 {
		return ""
	}
	text := fmt.Sprintf("%s of %s could not be read.", number(r.Skipped), count(r.Lines, "line"))
	if first := r.FirstSkipped; first != nil {
		text += fmt.Sprintf(" The first is line %s of %s:", number(first.Number), first.File)
	}
	return text
}

// example returns a rule file to start from, and a sentence that leads to it. It takes the middle interval and
// the middle suggestion: a second is too rough in many logs, and the highest peak is often an abuser's.
func (r *Report) example() (lead, file string) {
	if !r.Suggesting || len(r.Rules) == 0 {
		return "", ""
	}
	rule := &r.Rules[len(r.Rules)/2]
	if len(rule.Suggestions) == 0 {
		return "", ""
	}
	s := rule.Suggestions[len(rule.Suggestions)/2]
	lead = fmt.Sprintf("The rule below would have refused %s of %s. To try it, save it as rules.json and replay with -f rules.json:",
		number(s.KeysRefused), count(rule.Keys, "client"))
	var proxies string
	if r.Proxy.IsValid() {
		proxies = fmt.Sprintf(`"trustedProxies": [%q], `, r.Proxy)
	}
	return lead, fmt.Sprintf(`{%s"routes": [{"route": "/*", "key": "ip",
  "algorithm": %q,
  "limit": %d, "interval": %q
}]}`, proxies, rule.Algorithm, s.Limit, rule.Interval)
}

func (r *Rule) title() string {
	if r.Shadow {
		return r.Name + " (shadow)"
	}
	return r.Name
}

// peaksTitle stands in for the name of a rule that only measures.
func (r *Rule) peaksTitle() string {
	return "Peaks in " + r.Interval + ", among " + count(r.Keys, "client")
}

func (r *Rule) quota() string {
	switch {
	case r.Limit == nil:
		return "none"
	case r.Interval == "":
		return number(*r.Limit) + " in flight"
	}
	return number(*r.Limit) + " in " + r.Interval
}

func (r *Rule) settings() string {
	if r.Interval == "" {
		return r.quota()
	}
	if r.Burst > 0 {
		return r.quota() + ", burst " + number(r.Burst) + ", " + r.Algorithm
	}
	return r.quota() + ", " + r.Algorithm
}

func (r *Rule) outcome() string {
	text := fmt.Sprintf("Refused none of %s from %s.", count(r.Matched, "request"), count(r.Keys, "key"))
	if r.Refused > 0 {
		text = fmt.Sprintf("Refused %s of %s (%s), from %s of %s.",
			number(r.Refused), count(r.Matched, "request"), share(r.Refused, r.Matched), number(r.KeysRefused), count(r.Keys, "key"))
	}
	if r.Held > 0 {
		text += fmt.Sprintf(" Made %s wait.", count(r.Held, "request"))
	}
	if r.Shadow {
		text += " A shadow rule only counts its refusals, so they are not in the total."
	}
	return text
}

// target names the share of keys that a suggestion may refuse.
func (s Suggestion) target() string {
	if s.PercentOfKeys == 0 {
		return "none"
	}
	return "up to " + strconv.FormatFloat(s.PercentOfKeys, 'f', -1, 64) + "%"
}

func (s Suggestion) limit() string {
	if s.Burst > 0 {
		return number(s.Limit) + ", burst " + number(s.Burst)
	}
	return number(s.Limit)
}
