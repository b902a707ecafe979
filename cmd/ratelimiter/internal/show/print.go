package show

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/ratelimiter/ratelimiter/cmd/internal/cli"
	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
)

// WriteTable writes the report for people, with times in the zone of now. curl is the
// command that calls /v1/reset, but for its body.
func (r *Report) WriteTable(w io.Writer, now time.Time, curl string) error {
	at := func(t time.Time) string {
		if t.IsZero() {
			return "-"
		}
		return t.In(now.Location()).Format("2006-01-02 15:04:05 MST")
	}
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "RULE\tUSED\tLIMIT\tALL BACK AT\tBLOCKED UNTIL\tA REQUEST NOW")
	var resets []engine.Account
	for _, u := range r.Usage {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", cli.Printable(u.name()), u.used(), u.limit(), at(u.ResetAt), at(u.BlockedUntil), cli.Printable(u.verdict()))
		isUnknown := u.Degraded && u.Error != "" // a reset mends other errors, such as corrupt state
		if u.IsInUse() && !u.isGlobal() && !isUnknown && !slices.Contains(resets, u.Reset) {
			resets = append(resets, u.Reset)
		}
	}
	fmt.Fprintln(table)
	degraded := slices.ContainsFunc(r.Usage, func(u Usage) bool { return u.Degraded })
	if degraded {
		fmt.Fprintln(table, "The storage is down, so this is only what one instance knows.")
	}
	if len(r.NotShown) > 0 {
		fmt.Fprintf(table, "These rules have a key of several parts, so give a value for each, with commas between them: %s.\n", cli.Printable(strings.Join(r.NotShown, "; ")))
	}
	if len(resets) == 0 {
		if !degraded {
			fmt.Fprintln(table, "Nothing is stored for this key. If it should be, check its spelling.")
		}
		return table.Flush()
	}
	fmt.Fprintln(table, "To reset its usage under a rule, and lift its block:")
	for _, reset := range resets {
		body, err := cli.ShellJSON(reset)
		if err != nil {
			return err
		}
		fmt.Fprintf(table, "  %s -d %s\n", curl, body)
	}
	return table.Flush()
}

// isGlobal means that the usage is everybody's, and so not to be reset for one key's sake.
func (u *Usage) isGlobal() bool { return u.Reset.Key == "" && u.Reset.Address == "" }

func (u *Usage) name() string {
	name := u.Rule
	if u.isGlobal() {
		name += " (all callers)"
	}
	if u.Plan != "" {
		name += " (on the plan " + u.Plan + ")"
	} else if u.NoPlan {
		name += " (with no plan)"
	}
	return name
}

func (u *Usage) used() string {
	if u.Error != "" {
		return "-"
	}
	return fmt.Sprint(u.Used)
}

func (u *Usage) limit() string {
	switch {
	case u.Error != "":
		return "-"
	case u.Per == "":
		return fmt.Sprint(u.Limit, " at a time")
	case u.Rate != "":
		return fmt.Sprint(cli.Printable(u.Rate), ", burst ", u.Limit)
	}
	return fmt.Sprint(u.Limit, " per ", cli.Printable(strings.TrimPrefix(u.Per, "1 ")))
}

func (u *Usage) verdict() string {
	switch {
	case u.Refused && u.Shadow:
		return "passes, but only since the rule is a shadow"
	case u.Refused:
		return "is refused"
	case u.MaxCost != nil && !u.Shadow:
		return fmt.Sprint("passes if it costs at most ", *u.MaxCost)
	}
	return cmp.Or(u.Error, "passes")
}
