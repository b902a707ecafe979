package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/cmd/envoy-ratelimit/internal/config"
	"github.com/ratelimiter/ratelimiter/internal/testing/envoytest"
)

func read(yaml string) (*config.Config, error) {
	c := &config.Config{Domains: map[string]*config.Domain{}}
	return c, c.Add("f.yaml", []byte(yaml), config.Options{})
}

func printed(c *config.Config) string {
	var out strings.Builder
	c.Print(&out)
	return out.String()
}

const (
	top     = "domain: d\ndescriptors:\n"
	limited = top + "- key: k\n  rate_limit:\n"
)

var faults = map[string]string{
	"":                            "line 1: domain is missing",
	"domain: [a]":                 "line 1: expected a single value",
	"domain: d\n\tdescriptors:":   "line 2: found a tab",
	"domain: d\ndomain: e":        `line 2: mapping key "domain" already defined at line 1`,
	"domain: d\n---\ndomain: d":   `line 3: the domain "d" is also in f.yaml; rename one, or set MERGE_DOMAIN_CONFIG=true`,
	top + "  key: k":              `line 3: cannot unmarshal !!map into config.descriptorList`,
	top + "- value: v":            "line 3: a descriptor has no key",
	top + "- key: k\n- key: k":    "line 4: this descriptor of the key \"k\" has the same value as that on line 3",
	top + "- key: k\n  unit: day": "line 4: field unit not found in type config.descriptor",
	top + "- key: k\n  vale: v":   "line 4: field vale not found",

	top + "- key: k\n  shadow_mode: maybe":                        "line 4: expected true or false",
	top + "- key: k\n  share_threshold: true":                     "line 3: share_threshold needs a value with a *",
	top + "- &a {key: k, descriptors: [*a]}":                      "line 3: the aliases stand for too much, or for themselves",
	limited + "    unit: day\n    shadow_mode: true":              "line 6: field shadow_mode not found in type config.rateLimit",
	limited + "    unit: days":                                    "line 5: unit must be second, minute",
	limited + "    requests_per_unit: 1":                          "line 5: unit must be",
	limited + "    unit: day\n    requests_per_unit: 1,000":       "line 6: requests_per_unit must be a whole number",
	limited + "    unit: day\n    requests_per_unit: -1":          "line 6: requests_per_unit must be a whole number",
	limited + "    unit: day\n    unlimited: true":                "line 5: an unlimited limit has no unit",
	limited + "    unit: day\n    unit_multiplier: 0":             "line 6: unit_multiplier must be from 1",
	limited + "    unit: year\n    unit_multiplier: 400":          "line 6: unit_multiplier must be from 1 to 100",
	limited + "    name: n\n    replaces: [{name: n}]":            "line 6: replaces must name another limit",
	limited + "    unit: day\n    algorithm: leaky":               "line 6: unknown algorithm",
	limited + "    unit: day\n    burst: 5":                       "line 6: only a token bucket has a burst",
	limited + "    unit: day\n    zone: Berlin":                   "line 6: unknown zone",
	limited + "    unit: hour\n    zone: UTC":                     "line 6: a zone needs the unit day",
	limited + "    {unit: day, algorithm: TokenBucket, burst: 5}": "line 5: burst and requests_per_unit must both be at least 1",

	"domain: d\ntolerance: 0.01":                   "line 2: tolerance needs a % sign",
	"domain: d\ntolerance: [1%]":                   "line 2: expected a single value",
	top + "- key: k\n  tolerance: 1%":              "line 4: field tolerance not found",
	limited + "    unit: day\n    tolerance: 51%":  `line 6: tolerance must be at most "50%"`,
	limited + "    unit: day\n    tolerance: -1%":  "line 6: tolerance must not be negative",
	limited + "    unit: day\n    tolerance: some": "line 6: tolerance must be a percentage",
}

func TestAnErrorHasTheFileTheLineAndTheCause(t *testing.T) {
	for yaml, want := range faults {
		_, err := read(yaml)
		assert.ErrorContains(t, err, "f.yaml: "+want, yaml)
	}
}

func TestAliasesCannotStandForBillions(t *testing.T) {
	yaml := top + "- &d0 {key: k0}\n"
	for i := 1; i < 40; i++ {
		yaml += fmt.Sprintf("- &d%d {key: k%[1]d, descriptors: [{key: a, descriptors: [*d%d]}, {key: b, descriptors: [*d%[2]d]}]}\n", i, i-1)
	}
	_, err := read(yaml)
	assert.ErrorContains(t, err, "the aliases stand for too much")
}

func TestManyTenantsCanShareALongList(t *testing.T) {
	var yaml strings.Builder
	yaml.WriteString(top + "- key: tenant\n  descriptors: &plan\n")
	for i := range 100 {
		fmt.Fprintf(&yaml, "  - {key: path%d, rate_limit: {unit: day, requests_per_unit: 1}}\n", i)
	}
	for i := range 499 {
		fmt.Fprintf(&yaml, "- {key: tenant, value: %d, descriptors: *plan}\n", i)
	}
	c, err := read(yaml.String())
	require.NoError(t, err)
	assert.Equal(t, 50_000, c.Limits)
}

func TestALongListWithoutItsDashes(t *testing.T) {
	_, err := read(top + strings.Repeat("  key: k\n", 20_000))
	assert.ErrorContains(t, err, "line 3: this map has too many fields")
}

const plain = top + "- key: port\n  value: '80'\n  shadow_mode: true\n  rate_limit:\n    unit: minute\n    requests_per_unit: 10\n"

func TestAFileAsPeopleWriteIt(t *testing.T) {
	for _, yaml := range []string{
		plain,
		"\ufeff" + strings.ReplaceAll(plain, "\n", " \r\n"),
		"# limits\n---\n" + plain + "---\n",
		top + "- {key: port, value: 80, shadow_mode: Yes, rate_limit: {unit: MINUTE, requests_per_unit: '10'}}",
		top + "- {key: port, value: 80, shadow_mode: on, rate_limit: {<<: {unit: minute, requests_per_unit: 5}, requests_per_unit: 10}}",
		top + "- {key: port, value: 80, shadow_mode: 'true', rate_limit: {<<: {unit: minute}, <<: [{requests_per_unit: 10}, {unit: day}]}}",
	} {
		c, err := read(yaml)
		require.NoError(t, err, yaml)
		assert.Equal(t, "d.port_80: unit=MINUTE requests_per_unit=10, shadow_mode: true, quota_mode: false\n", printed(c), yaml)
	}
}

func TestALimitHasItsOwnToleranceOrItsFiles(t *testing.T) {
	c, err := read("tolerance: 1%\n" + top + `
- {key: a, rate_limit: {unit: day, requests_per_unit: 1000}}
- {key: b, rate_limit: {unit: day, requests_per_unit: 1000, tolerance: 0%}}
- {key: c, rate_limit: {unit: day, requests_per_unit: 1000, tolerance: 7%, algorithm: token_bucket, burst: 200}}
- {key: d, descriptors: [{key: e, rate_limit: {unit: day, requests_per_unit: 5}}]}
---
domain: other
descriptors: [{key: a, rate_limit: {unit: day, requests_per_unit: 1000}}]
`)
	require.NoError(t, err)
	assert.Equal(t, `d.a: unit=DAY requests_per_unit=1000, tolerance: 1% (a share of 10)
d.b: unit=DAY requests_per_unit=1000
d.c: unit=DAY requests_per_unit=1000, algorithm: token_bucket, burst: 200, tolerance: 7% (a share of 14)
d.d.e: unit=DAY requests_per_unit=5, tolerance: 1% (a share of 0)
other.a: unit=DAY requests_per_unit=1000
`, strings.ReplaceAll(printed(c), ", shadow_mode: false, quota_mode: false", ""))
}

func TestMetadataHasTheTypesOfYAML11(t *testing.T) {
	c, err := read(top + `- key: k
  rate_limit: {unlimited: true}
  metadata: {booleans: [yes, No, ON, off, y, N, true], texts: ["yes", !!str no, yEs, 2001-01-01, .inf], others: [0x10, 1.5, ~]}`)
	require.NoError(t, err)
	m, err := c.Domains["d"].Match(nil, envoytest.Request("d", "k=a").GetDescriptors()[0], config.Options{})
	require.NoError(t, err)
	assert.Equal(t, map[string]any{
		"booleans": []any{true, false, true, false, true, false, true},
		"texts":    []any{"yes", "no", "yEs", "2001-01-01", ".inf"},
		"others":   []any{16.0, 1.5, nil},
	}, m.Metadata.AsMap())
}

func TestMatching(t *testing.T) {
	c, err := read(top + `
- {key: path, rate_limit: {name: any, unlimited: true}}
- {key: path, value: /api/*/edit, rate_limit: {name: middle, unlimited: true}}
- {key: path, value: /api/*, rate_limit: {name: first, unlimited: true}}
- {key: path, value: /api/v1/*, rate_limit: {name: longer, unlimited: true}}
- {key: path, value: "*.png*", rate_limit: {name: two, unlimited: true}}
- {key: path, value: /api/exact, rate_limit: {name: exact, unlimited: true}}
- {key: path, value: /api/free}
- {key: user, descriptors: [{key: plan, rate_limit: {name: nested, unlimited: true}}]}
- {key: user, value: root, rate_limit: {name: root, unlimited: true}}
`)
	require.NoError(t, err)
	for descriptor, want := range map[string]string{
		"path=/": "any", "path=/api/exact": "exact", "path=/api/free": "", "path=/api/v1/x": "first", "path=/api/": "first",
		"path=/api/a/b/edit": "middle", "path=/api/edit": "first", "path=/a.png?x": "two", "path=/API/x": "any", "other=x": "",
		"user=a": "", "user=a,plan=p": "nested", "user=a,plan=p,more=x": "", "user=root": "root", "user=root,plan=p": "",
	} {
		m, err := c.Domains["d"].Match(nil, envoytest.Request("d", descriptor).GetDescriptors()[0], config.Options{})
		require.NoError(t, err)
		if assert.Equal(t, want != "", m.Limit != nil, descriptor) && want != "" {
			assert.Equal(t, want, m.CurrentLimit.GetName(), descriptor)
		}
	}
}

func TestAFolder(t *testing.T) {
	dir := t.TempDir()
	write := func(name, text string) {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	load := func(opts config.Options) (*config.Config, error) {
		files, err := config.List(dir, opts)
		require.NoError(t, err)
		return config.Load(files, opts)
	}
	write("a.yaml", plain)
	write("..data/a.yaml", plain)
	write("below/b", limited+"    unlimited: true\n---\ndomain: e")
	write(".a.yaml.swp", "\x00")

	_, err := load(config.Options{})
	require.ErrorContains(t, err, ".a.yaml.swp: ")
	require.ErrorContains(t, err, "MERGE_DOMAIN_CONFIG", "each bad file is named")
	c, err := load(config.Options{MergeDomains: true, IgnoreDotFiles: true})
	require.NoError(t, err)
	assert.Equal(t, 2, c.Limits)
	assert.Len(t, c.Domains, 2)
}

func FuzzAdd(f *testing.F) {
	f.Add(plain)
	f.Add(top + "- {key: k, value: 'a*b', metadata: {a: [1, true, {b: c}]}, rate_limit: {unit: month, zone: UTC}}")
	for yaml := range faults {
		f.Add(yaml)
	}
	f.Fuzz(func(t *testing.T, yaml string) {
		c, err := read(yaml)
		if err != nil {
			require.ErrorContains(t, err, "f.yaml: ")
			return
		}
		require.GreaterOrEqual(t, strings.Count(printed(c), "\n"), c.Limits)
		for _, d := range c.Domains {
			m, err := d.Match(nil, envoytest.Request("d", "k=ab").GetDescriptors()[0], config.Options{})
			require.NoError(t, err)
			if m.Limit != nil && !m.Unlimited {
				require.NoError(t, m.Quota.Validate())
			}
		}
	})
}
