package config

import (
	"math"
	"slices"
	"strings"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/tolerance"
)

var (
	// Envoy Gateway writes a name at the top, which means nothing.
	fileLevel       = &level{"at the top of the file", []string{"domain", "descriptors", "all_or_none", "tolerance", "name"}}
	descriptorLevel = &level{"in a descriptor, beside its key", []string{
		"key", "value", "rate_limit", "descriptors", "shadow_mode", "quota_mode", "share_threshold", "detailed_metric", "value_to_metric", "metadata",
	}}
	limitLevel = &level{"under rate_limit", []string{
		"unit", "requests_per_unit", "unit_multiplier", "unlimited", "name", "replaces", "algorithm", "burst", "zone", "tolerance",
	}}
	replacesLevel = &level{"in an entry of replaces", []string{"name"}}

	levels = []*level{limitLevel, descriptorLevel, fileLevel}
)

// A reader reads one file into a config.
type reader struct {
	*Config
	Options
	zones     map[string]*time.Location
	tolerance float64 // of the limits that have none of their own
}

// Add reads one more file, with a domain in each of its documents. After an error, c must not be used.
func (c *Config) Add(name string, text []byte, opts Options) error {
	roots, err := parse(name, text)
	for i := 0; i < len(roots) && err == nil; i++ {
		err = c.addDomain(name, roots[i], opts)
	}
	return err
}

func (c *Config) addDomain(name string, root value, opts Options) error {
	f := root.fields(fileLevel)
	domain, allOrNone := f.get("domain"), f.get("all_or_none")
	d := c.Domains[domain.text()]
	switch {
	case domain.text() == "":
		domain.fail(`domain is missing; add it at the top, as in "domain: edge", or move this file out of the folder`)
	case d == nil:
		d = &Domain{file: name}
		c.Domains[domain.text()] = d
	case !opts.MergeDomains:
		domain.fail("the domain %.80q is also in %s; rename one, or set MERGE_DOMAIN_CONFIG=true", domain.text(), d.file)
	}
	if root.doc.err == nil {
		d.AllOrNone = allOrNone.boolean() || d.AllOrNone
		r := reader{c, opts, map[string]*time.Location{}, f.get("tolerance").tolerance(0)}
		r.readDescriptors(f.get("descriptors"), &d.root, nil)
	}
	return root.doc.err
}

func (r *reader) readDescriptors(v value, parent *node, path []string) {
	for _, entry := range v.list() {
		f := entry.fields(descriptorLevel)
		key, value := f.get("key").text(), f.get("value").text()
		n := &node{text: key, line: entry.line, shared: f.get("share_threshold").boolean(), valueToMetric: f.get("value_to_metric").boolean()}
		if value != "" {
			n.text += "_" + value
		}
		// A value may be a secret, so no error quotes one.
		switch duplicate := parent.children[n.text]; {
		case key == "":
			entry.fail(`a descriptor has no key; add it, as in "- key: remote_address"`)
		case duplicate != nil:
			entry.fail("this descriptor of the key %.80q has the same value as that on line %d, of this file or one that it is merged with; remove one", key, duplicate.line)
		case n.shared && !strings.Contains(n.text, "*"):
			f.get("share_threshold").fail("share_threshold needs a value with a *; add that, or remove it")
		case len(path) == maxDepth:
			entry.fail("descriptors are nested more than %d deep; nest fewer", maxDepth)
		}
		if v.doc.err != nil {
			return
		}
		own := append(slices.Clip(path), n.text)
		shadow, quotaMode, detailed := f.get("shadow_mode").boolean(), f.get("quota_mode").boolean(), f.get("detailed_metric").boolean()
		n.limit = r.readLimit(f.get("rate_limit"))
		if n.limit != nil {
			n.limit.Shadow, n.limit.QuotaMode, n.limit.detailed, n.limit.path = shadow, quotaMode, detailed, own
			n.limit.Metadata = f.get("metadata").structure(0)
			r.Limits++
		}
		parent.add(n)
		r.readDescriptors(f.get("descriptors"), n, own)
	}
}

func (r *reader) readLimit(v value) *Limit {
	if !v.present() {
		return nil
	}
	f := v.fields(limitLevel)
	unit := f.get("unit")
	l := &Limit{Unlimited: f.get("unlimited").boolean(), CurrentLimit: &rls.RateLimitResponse_RateLimit{
		Name:            f.get("name").text(),
		RequestsPerUnit: f.get("requests_per_unit").count(),
		Unit:            Unit(rls.RateLimitResponse_RateLimit_Unit_value[strings.ToUpper(unit.text())]),
	}}
	for _, entry := range f.get("replaces").list() {
		name := entry.fields(replacesLevel).get("name")
		if name.text() == "" || name.text() == l.CurrentLimit.GetName() {
			name.fail(`replaces must name another limit, as in "- name: default"`)
		}
		l.Replaces = append(l.Replaces, name.text())
	}
	if multiplier := f.get("unit_multiplier"); multiplier.present() {
		l.CurrentLimit.UnitMultiplier = wrapperspb.UInt32(multiplier.count())
	}
	l.Tolerance = f.get("tolerance").tolerance(r.tolerance)

	switch hasUnit := unitLengths[l.CurrentLimit.GetUnit()] != 0; {
	case l.Unlimited && hasUnit:
		unit.fail("an unlimited limit has no unit; remove one or the other")
	case l.Unlimited:
	case !hasUnit:
		unit.fail("unit must be second, minute, hour, day, week, month or year, not %.40q", unit.text())
	default:
		var err error
		if l.Quota, err = r.quotaOf(l.CurrentLimit); err != nil {
			f.get("unit_multiplier").fail("%v", err)
		}
		l.readAlgorithm(f)
		r.readZone(f.get("zone"), l)
		if l.Tolerance > 0 && !slices.Contains(r.Tolerant, l.Kind) {
			r.Tolerant = append(r.Tolerant, l.Kind)
		}
	}
	return l
}

func (v value) tolerance(ifAbsent float64) float64 {
	if !v.present() {
		return ifAbsent
	}
	tolerance, err := tolerance.Parse(v.text())
	if err != nil {
		v.fail("%s %v", v.field, err)
	}
	return tolerance
}

// Algorithms are those that a limit can have, in the order of algorithmNames. The first is the default.
var Algorithms = []algorithms.Algorithm{nil, algorithms.TokenBucket{}, algorithms.SlidingWindowLog{}, algorithms.SlidingWindowCounter{}}

var (
	algorithmNames = []string{"fixed_window", "token_bucket", "sliding_window_log", "sliding_window_counter"}

	separators = strings.NewReplacer("_", "", "-", "", " ", "")
)

func (l *Limit) readAlgorithm(f *fields) {
	if algorithm := f.get("algorithm"); algorithm.present() {
		name := separators.Replace(algorithm.text())
		i := slices.IndexFunc(algorithmNames, func(known string) bool { return strings.EqualFold(separators.Replace(known), name) })
		if i < 0 {
			algorithm.fail("unknown algorithm %.40q; use one of %s", algorithm.text(), strings.Join(algorithmNames, ", "))
		}
		l.Algorithm = Algorithms[max(i, 0)]
	}
	if burst := f.get("burst"); burst.present() {
		l.Quota.Burst = int(min(uint64(burst.count()), maxLimit))
		switch {
		case l.Algorithm != algorithms.TokenBucket{}:
			burst.fail(`only a token bucket has a burst; remove it, or add "algorithm: token_bucket"`)
		case l.Quota.Burst == 0 || l.Quota.Limit == 0:
			burst.fail("burst and requests_per_unit must both be at least 1; leave burst out to make it equal the other")
		}
	}
}

var calendarUnits = map[Unit]time.Duration{
	rls.RateLimitResponse_RateLimit_DAY: algorithms.Day, rls.RateLimitResponse_RateLimit_WEEK: algorithms.Week,
	rls.RateLimitResponse_RateLimit_MONTH: algorithms.Month, rls.RateLimitResponse_RateLimit_YEAR: algorithms.Year,
}

func (r *reader) readZone(v value, l *Limit) {
	if !v.present() {
		return
	}
	name, per := v.text(), calendarUnits[l.CurrentLimit.GetUnit()]
	if r.zones[name] == nil && name != "Local" {
		r.zones[name], _ = time.LoadLocation(name)
	}
	switch zone := r.zones[name]; {
	case zone == nil:
		v.fail(`unknown zone %.60q; write its IANA name, in its letter case, such as "Europe/Berlin" or "UTC"`, name)
	case per == 0 || l.Algorithm != nil || l.CurrentLimit.GetUnitMultiplier().GetValue() > 1:
		v.fail("a zone needs the unit day, week, month or year, with no algorithm or unit_multiplier; remove one or the other")
	default:
		l.Quota.Per, l.Quota.Anchor = per, time.Date(2001, time.January, 1, 0, 0, 0, 0, zone) // a Monday
	}
}

func (v value) structure(depth int) *structpb.Struct {
	if !v.present() {
		return nil
	}
	s := &structpb.Struct{Fields: map[string]*structpb.Value{}}
	v.members(0, func(name string, member value, merged bool) {
		if s.Fields[name] == nil || !merged {
			s.Fields[name] = member.protobuf(depth + 1)
		}
	})
	return s
}

func (v value) protobuf(depth int) *structpb.Value {
	var number float64
	switch {
	case depth > maxDepth:
		v.fail("metadata is nested more than %d deep; nest less", maxDepth)
	case !v.present():
	case v.yaml.Kind == yaml.MappingNode:
		return structpb.NewStructValue(v.structure(depth))
	case v.yaml.Kind == yaml.SequenceNode:
		list := new(structpb.ListValue)
		for _, element := range v.list() {
			list.Values = append(list.Values, element.protobuf(depth+1))
		}
		return structpb.NewListValue(list)
	case v.yaml.ShortTag() == "!!bool":
		return structpb.NewBoolValue(v.boolean())
	case v.yaml.Decode(&number) == nil && !math.IsInf(number, 0) && !math.IsNaN(number): // JSON has neither
		return structpb.NewNumberValue(number)
	default:
		return structpb.NewStringValue(v.text())
	}
	return structpb.NewNullValue()
}
