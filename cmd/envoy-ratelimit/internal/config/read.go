package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/tolerance"
)

const (
	maxDepth   = 64      // of descriptors, and of metadata
	maxAliased = 1 << 20 // how many values a file may stand for, beyond one for each of its bytes
)

// A reader reads one file into a config.
type reader struct {
	*Config
	Options
	name      string
	zones     map[string]*time.Location
	tolerance float64 // of the limits that have none of their own
}

// Add reads one more file, with a domain in each of its documents. After an error, c must not be used.
func (c *Config) Add(name string, content []byte, opts Options) error {
	r := reader{Config: c, Options: opts, name: name, zones: map[string]*time.Location{}}
	err := r.read(content)
	if all, ok := errors.AsType[*yaml.TypeError](err); ok {
		err = errors.New(all.Errors[0])
	}
	if err != nil {
		return fmt.Errorf("%s: %.300s", name, strings.TrimPrefix(err.Error(), "yaml: "))
	}
	return nil
}

func (r *reader) read(content []byte) error {
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	decoder.KnownFields(true)
	e := expander{maxSize: maxAliased + len(content), anchors: map[*yaml.Node]int{}}
	for isEmpty := true; ; {
		e.document = located[document]{}
		err := decoder.Decode(&e)
		switch {
		case errors.Is(err, io.EOF) && isEmpty:
			return r.addDomain(1, document{})
		case errors.Is(err, io.EOF):
			return nil
		case err == nil && e.document.present():
			isEmpty, err = false, r.addDomain(e.document.line, e.document.value)
		}
		if err != nil {
			return err
		}
	}
}

func (r *reader) addDomain(at line, doc document) (err error) {
	name := doc.Domain.value
	d := r.Domains[name]
	switch {
	case name == "":
		return at.errorf(`domain is missing; add it at the top, as in "domain: edge", or move this file out of the folder`)
	case d == nil:
		d = &Domain{file: r.name}
		r.Domains[name] = d
	case !r.MergeDomains:
		return doc.Domain.errorf("the domain %.80q is also in %s; rename one, or set MERGE_DOMAIN_CONFIG=true", name, d.file)
	}
	d.AllOrNone = d.AllOrNone || bool(doc.AllOrNone)
	if r.tolerance, err = doc.Tolerance.tolerance(0); err != nil {
		return err
	}
	return r.addDescriptors(doc.Descriptors.value, &d.root, nil)
}

func (r *reader) addDescriptors(list descriptorList, parent *node, path []string) (err error) {
	for _, entry := range list {
		d := &entry.value
		n := &node{text: d.Key.value, line: entry.line, shared: bool(d.ShareThreshold), valueToMetric: bool(d.ValueToMetric)}
		if d.Value.value != "" {
			n.text += "_" + d.Value.value
		}
		// A value may be a secret, so no error quotes one.
		switch duplicate := parent.children[n.text]; {
		case d.Key.value == "":
			return entry.errorf(`a descriptor has no key; add it, as in "- key: remote_address"`)
		case duplicate != nil:
			return entry.errorf("this descriptor of the key %.80q has the same value as that on line %d, of this file or one that it is merged with; remove one", d.Key.value, duplicate.line)
		case n.shared && !strings.Contains(n.text, "*"):
			return entry.errorf("share_threshold needs a value with a *; add that, or remove it")
		case len(path) == maxDepth:
			return entry.errorf("descriptors are nested more than %d deep; nest fewer", maxDepth)
		}
		own := append(slices.Clip(path), n.text)
		if d.RateLimit.present() {
			n.limit = &Limit{Shadow: bool(d.ShadowMode), QuotaMode: bool(d.QuotaMode), detailed: bool(d.DetailedMetric), path: own}
			n.limit.Metadata, err = d.Metadata.metadata()
			if err := cmp.Or(err, r.readLimit(d.RateLimit.line, &d.RateLimit.value, n.limit)); err != nil {
				return err
			}
			r.Limits++
		}
		parent.add(n)
		if err := r.addDescriptors(d.Descriptors.value, n, own); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) readLimit(at line, f *rateLimit, l *Limit) (err error) {
	requests, requestsErr := f.RequestsPerUnit.count("requests_per_unit")
	multiplier, multiplierErr := f.UnitMultiplier.count("unit_multiplier")
	l.Tolerance, err = f.Tolerance.tolerance(r.tolerance)
	if err := cmp.Or(requestsErr, multiplierErr, err); err != nil {
		return err
	}
	unit := Unit(rls.RateLimitResponse_RateLimit_Unit_value[strings.ToUpper(f.Unit.value)])
	l.Unlimited, l.AlwaysCharge = bool(f.Unlimited), bool(f.AlwaysCharge)
	l.CurrentLimit = &rls.RateLimitResponse_RateLimit{Name: f.Name.value, RequestsPerUnit: requests, Unit: unit}
	if f.UnitMultiplier.present() {
		l.CurrentLimit.UnitMultiplier = wrapperspb.UInt32(multiplier)
	}
	for _, entry := range f.Replaces.value {
		name := entry.value.Name.value
		if name == "" || name == f.Name.value {
			return entry.errorf(`replaces must name another limit, as in "- name: default"`)
		}
		l.Replaces = append(l.Replaces, name)
	}

	switch hasUnit := unitLengths[unit] != 0; {
	case l.Unlimited && hasUnit:
		return f.Unit.errorf("an unlimited limit has no unit; remove one or the other")
	case l.Unlimited:
		return nil
	case !hasUnit:
		return cmp.Or(f.Unit.line, at).errorf("unit must be second, minute, hour, day, week, month or year, not %.40q", f.Unit.value)
	}
	if l.Quota, err = r.quotaOf(l.CurrentLimit); err != nil {
		return f.UnitMultiplier.errorf("%v", err)
	}
	err = cmp.Or(l.readAlgorithm(f.Algorithm), l.readBurst(f.Burst), r.readZone(f.Zone, l))
	if l.Tolerance > 0 && !slices.Contains(r.Tolerant, l.Kind) {
		r.Tolerant = append(r.Tolerant, l.Kind)
	}
	return err
}

func (t text) tolerance(ifAbsent float64) (float64, error) {
	if !t.present() {
		return ifAbsent, nil
	}
	share, err := tolerance.Parse(t.value)
	if err != nil {
		return 0, t.errorf("tolerance %v", err)
	}
	return share, nil
}

// Algorithms are those that a limit can have, in the order of algorithmNames. The first is the default.
var Algorithms = []algorithms.Algorithm{nil, algorithms.TokenBucket{}, algorithms.SlidingWindowLog{}, algorithms.SlidingWindowCounter{}}

var (
	algorithmNames = []string{"fixed_window", "token_bucket", "sliding_window_log", "sliding_window_counter"}

	separators = strings.NewReplacer("_", "", "-", "", " ", "")
)

func (l *Limit) readAlgorithm(name text) error {
	if !name.present() {
		return nil
	}
	for i, known := range algorithmNames {
		if strings.EqualFold(separators.Replace(known), separators.Replace(name.value)) {
			l.Algorithm = Algorithms[i]
			return nil
		}
	}
	return name.errorf("unknown algorithm %.40q; use one of %s", name.value, strings.Join(algorithmNames, ", "))
}

func (l *Limit) readBurst(burst text) error {
	n, err := burst.count("burst")
	switch {
	case err != nil || !burst.present():
		return err
	case l.Algorithm != algorithms.TokenBucket{}:
		return burst.errorf(`only a token bucket has a burst; remove it, or add "algorithm: token_bucket"`)
	case n == 0 || l.Quota.Limit == 0:
		return burst.errorf("burst and requests_per_unit must both be at least 1; leave burst out to make it equal the other")
	}
	l.Quota.Burst = int(min(uint64(n), maxLimit))
	return nil
}

var calendarUnits = map[Unit]time.Duration{
	rls.RateLimitResponse_RateLimit_DAY: algorithms.Day, rls.RateLimitResponse_RateLimit_WEEK: algorithms.Week,
	rls.RateLimitResponse_RateLimit_MONTH: algorithms.Month, rls.RateLimitResponse_RateLimit_YEAR: algorithms.Year,
}

func (r *reader) readZone(zone text, l *Limit) error {
	if !zone.present() {
		return nil
	}
	name, per := zone.value, calendarUnits[l.CurrentLimit.GetUnit()]
	if r.zones[name] == nil && name != "Local" {
		r.zones[name], _ = time.LoadLocation(name)
	}
	switch {
	case r.zones[name] == nil:
		return zone.errorf(`unknown zone %.60q; write its IANA name, in its letter case, such as "Europe/Berlin" or "UTC"`, name)
	case per == 0 || l.Algorithm != nil || l.CurrentLimit.GetUnitMultiplier().GetValue() > 1:
		return zone.errorf("a zone needs the unit day, week, month or year, with no algorithm or unit_multiplier; remove one or the other")
	}
	l.Quota.Per, l.Quota.Anchor = per, time.Date(2001, time.January, 1, 0, 0, 0, 0, r.zones[name]) // a Monday
	return nil
}
