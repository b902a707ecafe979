package rulefile

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/rules/route"
	"github.com/ratelimiter/ratelimiter/internal/tolerance"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// String describes the file in plain words. It leaves out the keys of overrides, which may be secrets.
func (f *File) String() string {
	if len(f.Rules) == 0 {
		return "No rules: every request passes.\n"
	}
	var out strings.Builder
	fmt.Fprintf(&out, "%s. Every rule that matches a request applies to it.\n\n", plural(int64(len(f.Rules)), "rule"))
	for i := range f.Rules {
		f.Rules[i].describe(&out)
	}
	if len(f.TrustedProxies) > 0 {
		fmt.Fprintf(&out, "X-Forwarded-For is believed from %s.\n", joinRanges(f.TrustedProxies))
	}
	if len(f.Exempt) > 0 {
		fmt.Fprintf(&out, "Clients in %s are never limited.\n", joinRanges(f.Exempt))
	}
	if bits := f.Clients.IPv6Bits(); bits != 64 {
		fmt.Fprintf(&out, "An IPv6 client is a /%d.\n", bits)
	}
	f.describeAnswers(&out)
	if slices.ContainsFunc(f.Rules, func(r Rule) bool { return r.Tolerance > 0 }) {
		out.WriteString("A tolerance matters only on a shared storage. A request goes ahead of the storage only if every rule that it matches lets it.\n")
	}
	fmt.Fprintf(&out, "While the storage is out, %s.\n", map[ratelimiter.FailurePolicy]string{
		ratelimiter.FailLocal:  "each process enforces the limits by itself",
		ratelimiter.FailOpen:   "requests pass unlimited",
		ratelimiter.FailClosed: "requests that match a rule are refused",
	}[f.OnFailure])
	return out.String()
}

func (f *File) describeAnswers(out *strings.Builder) {
	switch {
	case f.PlanHeader != "":
		fmt.Fprintf(out, "The plan is in the header %s, which is believed only from a backend that asks or from a trusted proxy.\n", f.PlanHeader)
	case f.WithUnchosenPlans() != nil:
		out.WriteString("There is no planFrom, so a Go program must choose the plans. The service would not start.\n")
	}
	if f.Headers.Families != web.Standard {
		fmt.Fprintf(out, "Answers carry the headers %s.\n", strings.Join(f.Headers.Names(), ", "))
	}
	if f.JSON {
		out.WriteString("A refusal has a JSON body.\n")
	}
	if len(f.Origins) > 0 {
		fmt.Fprintf(out, "Pages from %s may read a refusal and the limit headers.\n", strings.ReplaceAll(strings.Join(f.Origins, ", "), "*", "any origin"))
	}
}

func (r *Rule) describe(out *strings.Builder) {
	line := func(format string, args ...any) { fmt.Fprintf(out, "  "+format+"\n", args...) }
	fmt.Fprintln(out, r.Name)
	if r.Routes == nil {
		line("no path: only for the handlers that a Go program wraps in it, and the admin API")
	} else {
		line("%s to %s", describeMethods(r.Methods...), join(r.Routes, route.Pattern.Describe, " or "))
	}
	if r.Except != nil {
		line("except %s", join(r.Except, route.Pattern.Describe, ", and "))
	}
	line("%s %s (%s)", r.describeQuota(r.Quota), r.Key.Describe(), AlgorithmName(r.Algorithm))
	out.WriteString(r.describeShare(r.Quota))
	for _, plan := range slices.Sorted(maps.Keys(r.Plans)) {
		line("but %s on the plan %q", r.describeQuota(r.Plans[plan]), plan)
		out.WriteString(r.describeShare(r.Plans[plan]))
	}
	r.describeOverrides(out)
	for _, c := range r.Costs {
		line("%s to %s costs %d", describeMethods(strings.Fields(c.Method)...), c.Route.Describe(), c.Cost)
	}
	if r.Cost != 1 {
		line("each %srequest costs %d", strings.Repeat("other ", min(len(r.Costs), 1)), r.Cost)
	}
	if r.CountStatus != nil {
		line("only a response of %s counts, which needs a Go program or -upstream", describeStatuses(r.CountStatus))
	}
	if r.Key.Has(Body) {
		line("the key is read from the body, which needs a Go program or -upstream")
	}
	if r.InFlight() {
		line("a place is held until the response ends, which needs a Go program or -upstream")
	}
	if r.Wait > 0 {
		line("a request over the limit is held for up to %s", FormatDuration(r.Wait))
	}
	if r.Block > 0 {
		line("%s", r.describeBlock())
	}
	if r.MaxBlock > r.Block && !r.Shadow {
		line("a block that starts within %s of the last one's end lasts twice as long, up to %[1]s", FormatDuration(r.MaxBlock))
	}
	if r.NoHeaders {
		line("its responses carry no limit headers, only Retry-After")
	}
	if r.Message != "" {
		line("a refusal says %q", r.Message)
	}
	if r.Shadow {
		line("shadow: counted and reported, but nobody is refused")
	}
	out.WriteString("\n")
}

// describeOverrides has one line for all the keys, or all the ranges, that share a quota.
func (r *Rule) describeOverrides(out *strings.Builder) {
	type group struct{ quota, noun string }
	sizes, quotas := map[group]int64{}, map[group]algorithms.Quota{}
	all := r.overrides.all()
	for _, o := range all {
		q, ownDate := o.quota, ""
		if len(all) > maxAnchorsShown && q.Anchor != r.Quota.Anchor { // the zone counts too
			q.Anchor, ownDate = time.Time{}, ", from a date of its own,"
		}
		g := group{r.describeQuota(q) + ownDate + " for", "listed key"}
		if o.isRange {
			g = group{g.quota + " each client in", "listed range"}
		}
		sizes[g]++
		quotas[g] = q
	}
	for _, g := range slices.SortedFunc(maps.Keys(sizes), func(a, b group) int { return cmp.Compare(a.quota, b.quota) }) {
		fmt.Fprintf(out, "  but %s %s\n", g.quota, plural(sizes[g], g.noun))
		out.WriteString(r.describeShare(quotas[g]))
	}
}

func (r *Rule) describeBlock() string {
	cause := "going over"
	if r.CountStatus != nil {
		cause = "the counted response that uses up the allowance"
	}
	if r.Shadow {
		return fmt.Sprintf("%s would block the key for %s, but a shadow rule blocks nobody", cause, FormatDuration(r.Block))
	}
	return fmt.Sprintf("%s blocks the key for %s", cause, FormatDuration(r.Block))
}

func describeMethods(methods ...string) string {
	return cmp.Or(strings.Replace(strings.Join(methods, " or "), "GET", "GET or HEAD", 1), "any request")
}

// describeStatuses writes a run of numbers as a range.
func describeStatuses(sorted []int) string {
	var runs []string
	for first, last := 0, 0; first < len(sorted); first = last + 1 {
		for last = first; last+1 < len(sorted) && sorted[last+1] == sorted[last]+1; {
			last++
		}
		runs = append(runs, strconv.Itoa(sorted[first]))
		if last > first {
			runs[len(runs)-1] += " to " + strconv.Itoa(sorted[last])
		}
	}
	return strings.Join(runs, " or ")
}

// maxAnchorsShown is how many overrides a rule can have before their anchors are too many to print.
const maxAnchorsShown = 20

func (r *Rule) describeQuota(q algorithms.Quota) string {
	if q.Limit == 0 {
		return "none at all"
	}
	if r.InFlight() {
		return fmt.Sprintf("%d at a time", q.Limit)
	}
	text := fmt.Sprintf("%d per %s", q.Limit, strings.TrimPrefix(FormatDuration(q.Per), "1 "))
	if q.Burst > 0 {
		text += fmt.Sprintf(", up to %d at once,", q.Burst)
	}
	if anchor := q.Anchor; anchor.Equal(defaultAnchor(anchor.Location())) {
		text += fmt.Sprintf(" in %s,", anchor.Location())
	} else if !anchor.IsZero() {
		text += fmt.Sprintf(", counted from %s in %s,", q.Anchor.Format("Monday 2006-01-02 15:04"), cmp.Or(q.Anchor.Location().String(), q.Anchor.Format("UTC-07:00")))
	}
	return text
}

// describeShare returns the line that goes under a limit, or "" if it has no tolerance to speak of.
func (r *Rule) describeShare(q algorithms.Quota) string {
	if r.Tolerance == 0 || q.Limit == 0 {
		return ""
	}
	capacity := int64(algorithms.Capacity(r.Algorithm, q))
	share := tolerance.Share(r.Tolerance, capacity)
	part := fmt.Sprintf("tolerance: %.12g%% of %d", 100*r.Tolerance, capacity) // in full, 7% would be 7.000000000000001%
	if share == 0 {
		return fmt.Sprintf("    %s rounds down to 0, so this limit is exact\n", part)
	}
	var costly string
	if int64(r.Cost) > share || slices.ContainsFunc(r.Costs, func(c Cost) bool { return int64(c.Cost) > share }) {
		costly = "; a request that costs more waits for it"
	}
	return fmt.Sprintf("    %s, so each process may admit up to %d before the storage has answered%s\n", part, share, costly)
}

// Describe says whose allowance it is, as in "for each client address".
func (k *Key) Describe() string {
	if k.Is(Global) {
		return "for all callers together"
	}
	return "for each " + join(k.Parts, Part.describe, " and ")
}

func (p Part) describe() string {
	text := [...]string{
		Caller:    "caller",
		IP:        "client address",
		BasicAuth: "basic-auth user",
		Bearer:    "bearer token",
		Header:    "value of the header " + p.Name,
		Path:      "{" + p.Name + "} in the path",
		Query:     "value of the query parameter " + p.Name,
		Cookie:    "value of the cookie " + p.Name,
		Body:      "value of the field " + p.Name + " in the body",
		User:      "user",
	}[p.Source]
	if p.IgnoreCase && p.Source != IP {
		text += ", in any letter case"
	}
	return text
}

func joinRanges(ranges []netip.Prefix) string { return join(ranges, netip.Prefix.String, ", ") }
