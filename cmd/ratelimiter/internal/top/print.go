package top

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/ratelimiter/ratelimiter/cmd/internal/cli"
)

// WriteTable writes the report for people, with times in the zone of now. curl is the
// command that calls /v1/reset, but for its body.
func (r *Report) WriteTable(w io.Writer, now time.Time, curl string) error {
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	var example *Key
	for _, rule := range r.Rules {
		keys := rule.keys()
		if len(keys) == 0 {
			continue
		}
		if example == nil {
			example = &keys[0]
		}
		fmt.Fprintf(table, "Rule: %s", cli.Printable(rule.Name))
		if rule.Shadow {
			fmt.Fprint(table, " (a shadow rule, which only would have refused these keys)")
		}
		fmt.Fprint(table, "\n  KEY\tREFUSALS\tBLOCKED\tID\n")
		for _, key := range keys {
			fmt.Fprintf(table, "  %s\t%d\t%s\t%s\n", cli.Printable(key.Key), key.Refusals, key.block(now, rule.MoreBlocked), cli.Printable(key.Reset.ID))
		}
		if rule.MoreBlocked {
			fmt.Fprintln(table, "  More keys are blocked than the list has room for.")
		}
		fmt.Fprintln(table)
	}
	if example == nil {
		fmt.Fprintln(table, "This instance has refused nobody of late, and knows of no blocked key.")
		return table.Flush()
	}
	body, err := cli.ShellJSON(example.Reset)
	if err != nil {
		return err
	}
	fmt.Fprintln(table, "The counts are this instance's own, and halve every five minutes.")
	fmt.Fprintln(table, "To reset a key and lift its block, send its rule and ID. For the first key above:")
	fmt.Fprintf(table, "  %s -d %s\n", curl, body)
	return table.Flush()
}

// keys has each key once: the most refused, then the others that are blocked.
func (r *Rule) keys() []Key {
	keys := slices.Clone(r.Refused)
	for _, blocked := range r.Blocked {
		if i := slices.IndexFunc(keys, func(k Key) bool { return k.Reset == blocked.Reset }); i >= 0 {
			keys[i].Until, keys[i].Estimated = blocked.Until, blocked.Estimated
		} else {
			keys = append(keys, blocked)
		}
	}
	return keys
}

func (k *Key) block(now time.Time, moreBlocked bool) string {
	until := "until " + k.Until.In(now.Location()).Format("2006-01-02 15:04:05 MST")
	switch {
	case k.Until.IsZero() && moreBlocked:
		return "not known"
	case k.Until.IsZero():
		return "no"
	case k.Estimated:
		return until + " at the latest"
	}
	return until
}
