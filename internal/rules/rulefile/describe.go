package rulefile

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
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
		fmt.Fprintf(&out, "X-Forwarded-For is believed from %s.\n", list(f.TrustedProxies))
	}
	if len(f.Exempt) > 0 {
		fmt.Fprintf(&out, "Clients in %s are never limited.\n", list(f.Exempt))
	}
	fmt.Fprintf(&out, "While the storage is out, %s.\n", map[ratelimiter.FailurePolicy]string{
		ratelimiter.FailLocal:  "each process enforces the limits by itself",
		ratelimiter.FailOpen:   "requests pass unlimited",
		ratelimiter.FailClosed: "requests that match a rule are refused",
	}[f.OnFailure])
	return out.String()
}

func (r *Rule) describe(out *strings.Builder) {
	methods := "any request"
	if r.Methods != nil {
		methods = strings.Replace(strings.Join(r.Methods, " or "), "GET", "GET or HEAD", 1)
	}
	fmt.Fprintf(out, "%s\n  %s to %s\n", r.Name, methods, r.Route.Describe())
	fmt.Fprintf(out, "  %s %s (%s)\n", describeQuota(r.Quota), r.Key.describe(), algorithmNames[slices.Index(choices, r.Algorithm)])

	keys := map[string]int64{}
	for _, q := range r.Overrides {
		keys[describeQuota(q)]++
	}
	for _, quota := range slices.Sorted(maps.Keys(keys)) {
		fmt.Fprintf(out, "  but %s for %s\n", quota, plural(keys[quota], "listed key"))
	}
	if r.Block > 0 {
		fmt.Fprintf(out, "  going over blocks the key for %s\n", spell(r.Block))
	}
	if r.Shadow {
		out.WriteString("  shadow: counted and reported, but nobody is refused\n")
	}
	out.WriteString("\n")
}

func describeQuota(q algorithms.Quota) string {
	if q.Limit == 0 {
		return "none at all"
	}
	text := fmt.Sprintf("%d per %s", q.Limit, strings.TrimPrefix(spell(q.Per), "1 "))
	if q.Burst > 0 {
		text += fmt.Sprintf(", up to %d at once,", q.Burst)
	}
	return text
}

func (k Key) describe() string {
	return [...]string{
		Caller:    "for each caller",
		IP:        "for each client address",
		Global:    "for all callers together",
		Header:    "for each value of the header " + k.Header,
		BasicAuth: "for each basic-auth user",
		User:      "for each user",
	}[k.Source]
}

func list(ranges []netip.Prefix) string {
	var texts []string
	for _, r := range ranges {
		texts = append(texts, r.String())
	}
	return strings.Join(texts, ", ")
}
