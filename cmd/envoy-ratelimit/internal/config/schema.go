package config

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The YAML library names these types in its errors.
type (
	document struct {
		Domain      text
		Descriptors located[descriptorList]
		AllOrNone   flag `yaml:"all_or_none"`
		Tolerance   text
		Name        raw // Envoy Gateway writes one, which means nothing
	}
	descriptorList []located[descriptor]
	descriptor     struct {
		Key, Value     text
		RateLimit      located[rateLimit] `yaml:"rate_limit"`
		Descriptors    located[descriptorList]
		ShadowMode     flag `yaml:"shadow_mode"`
		QuotaMode      flag `yaml:"quota_mode"`
		ShareThreshold flag `yaml:"share_threshold"`
		DetailedMetric flag `yaml:"detailed_metric"`
		ValueToMetric  flag `yaml:"value_to_metric"`
		Metadata       raw
	}
	rateLimit struct {
		Name, Unit                        text
		RequestsPerUnit                   text `yaml:"requests_per_unit"`
		UnitMultiplier                    text `yaml:"unit_multiplier"`
		Unlimited                         flag
		AlwaysCharge                      flag `yaml:"always_charge"`
		Replaces                          located[nameList]
		Algorithm, Burst, Zone, Tolerance text
	}
	nameList []located[named]
	named    struct{ Name text }
)

// A line is where a value stands. It is 0 for one that is absent or null.
type line int

func (l line) present() bool { return l != 0 }

func (l line) errorf(format string, args ...any) error {
	return fmt.Errorf("line %d: %s", l, fmt.Sprintf(format, args...))
}

// A raw is a value of any shape. Its node is nil if it is absent or null.
type raw struct{ node *yaml.Node }

func (r *raw) UnmarshalYAML(n *yaml.Node) error {
	r.node = n
	return nil
}

// A located is a map or a list, with its line.
type located[T any] struct {
	line
	value T
}

// maxFields is more than any map has. The library compares every pair of a map's fields, which
// would take minutes for a long list that has lost its dashes.
const maxFields = 100

// UnmarshalYAML has the library's older signature, since only that one passes KnownFields on.
func (l *located[T]) UnmarshalYAML(decode func(any) error) error {
	var r raw
	if err := decode(&r); err != nil {
		return err
	}
	l.line = line(r.node.Line)
	if r.node.Kind == yaml.MappingNode && len(r.node.Content) > 2*maxFields {
		return l.errorf(`this map has too many fields; if it is a list, begin each entry with "- "`)
	}
	return decode(&l.value)
}

// A text is a single value as it was written, so 80 and "80" are alike.
type text struct {
	line
	value string
}

func (t *text) UnmarshalYAML(n *yaml.Node) error {
	*t = text{line(n.Line), n.Value}
	if n.Kind != yaml.ScalarNode {
		return t.errorf("expected a single value; if it has brackets or a colon, put it in quotes")
	}
	return nil
}

func (t text) count(field string) (uint32, error) {
	n, err := strconv.ParseUint(t.value, 0, 32)
	if err != nil && t.present() {
		return 0, t.errorf("%s must be a whole number from 0 to %d, not %.40q; write it in plain digits", field, uint32(math.MaxUint32), t.value)
	}
	return uint32(n), nil
}

// A flag takes the spellings of YAML 1.1, in any case, and in quotes too.
type flag bool

func (f *flag) UnmarshalYAML(n *yaml.Node) error {
	switch strings.ToLower(n.Value) {
	case "true", "yes", "y", "on":
		*f = true
		return nil
	case "false", "no", "n", "off", "":
		if n.Kind == yaml.ScalarNode {
			return nil
		}
	}
	return line(n.Line).errorf("expected true or false, not %.40q", n.Value)
}
