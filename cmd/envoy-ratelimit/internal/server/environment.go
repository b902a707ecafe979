package server

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// An environment reads variables, and collects what is wrong with them. An empty one is unset.
type environment struct {
	values map[string]string
	errs   []error
}

func newEnvironment(environ []string) *environment {
	e := &environment{values: map[string]string{}}
	for _, pair := range environ {
		name, value, _ := strings.Cut(pair, "=")
		e.values[name] = strings.TrimSpace(value) // a secret that came from a file often ends in a newline
	}
	return e
}

func (e *environment) err() error { return errors.Join(e.errs...) }

func (e *environment) fail(format string, args ...any) {
	e.errs = append(e.errs, fmt.Errorf(format, args...))
}

func (e *environment) text(name, unset string) string { return cmp.Or(e.values[name], unset) }

func parseVariable[T any](e *environment, name, unset, want string, parse func(string) (T, error)) T {
	value, err := parse(e.text(name, unset))
	if err != nil {
		e.fail("%s must be %s, not %.60q", name, want, e.values[name])
	}
	return value
}

func (e *environment) boolean(name string) bool {
	return parseVariable(e, name, "false", "true or false", strconv.ParseBool)
}

func (e *environment) duration(name, unset string) time.Duration {
	return parseVariable(e, name, unset, "a duration such as 90s or 24h", time.ParseDuration)
}

func (e *environment) number(name, unset string, bits int) uint64 {
	want := fmt.Sprint("a whole number from 0 to ", uint64(1)<<bits-1)
	return parseVariable(e, name, unset, want, func(text string) (uint64, error) { return strconv.ParseUint(text, 10, bits) })
}

// choice returns one of the choices, in whatever case it was written. The first is the default.
func (e *environment) choice(name string, choices ...string) string {
	value := strings.ToLower(e.text(name, choices[0]))
	if !slices.Contains(choices, value) {
		e.fail("%s must be one of %s, not %.60q", name, strings.Join(choices, ", "), e.values[name])
	}
	return value
}

func (e *environment) list(name string) []string {
	return strings.FieldsFunc(e.values[name], func(r rune) bool { return r == ',' || r == ' ' })
}

// differs reports whether a variable is set to something other than what it means when unset.
func (e *environment) differs(name, unset string) bool {
	value := e.text(name, unset)
	on, err := strconv.ParseBool(value)
	return !strings.EqualFold(value, unset) && (on || err != nil)
}

// unsupported are the original's variables that would change the answers, or where they come from.
var unsupported = []struct{ name, unset, remedy string }{
	{"CONFIG_TYPE", "FILE", "mount the limits as files, in place of xDS"},
	{"MEMCACHE_SRV", "", "list the servers in MEMCACHE_HOST_PORT"},
	{"REDIS_AWS_IAM_AUTH", "", "use a password, in REDIS_AUTH"},
	{"WEEK_RATE_LIMIT_RESET_DAY", "Thursday", "give the limit a zone, and its weeks start on Mondays"},
	{"USE_CALENDAR_YEAR_RATE_LIMIT", "", `give the limit "zone: UTC", and its years start on 1 January`},
	{"LIMIT_PER_UNIT_HEADERS_ENABLED", "", "use Envoy's enable_x_ratelimit_headers"},
	{"LIMIT_REQUEST_HEADERS_ENABLED", "", "unset it"},
}

func (e *environment) refuseUnsupported() {
	for _, v := range unsupported {
		if e.differs(v.name, v.unset) {
			e.fail("%s=%.60s is not supported: %s", v.name, e.values[v.name], v.remedy)
		}
	}
}

// ignoredPrefixes begin the names of the original's variables that change no answer.
var ignoredPrefixes = []string{
	"USE_STATSD", "USE_DOG_STATSD", "STATSD_", "STATS_FLUSH_INTERVAL", "EXTRA_TAGS", "SANITIZE_DESCRIPTOR_METRIC_DOTS",
	"PROMETHEUS_MAPPER_YAML", "PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS", "TRACING_",
	"LOCAL_CACHE_SIZE_IN_BYTES", "EXPIRATION_JITTER_MAX_SECONDS", "GRPC_MAX_CONCURRENT_STREAMS", "MEMCACHE_MAX_IDLE_CONNS",
	"REDIS_PERSECOND", "REDIS_POOL_", "REDIS_PIPELINE_", "REDIS_CLUSTER_PIPELINE_", "REDIS_STARTUP_", "REDIS_TCP_", "REDIS_TIMEOUT",
	"REDIS_IO_TIMEOUT", "REDIS_MAX_INFLIGHT", "REDIS_CLOSE_CONNECTION_", "REDIS_HEALTH_CHECK_PING_INTERVAL", "REDIS_HEALTH_CHECK_FAILURE_",
}

func (e *environment) ignored() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(e.values)), func(name string) bool {
		return !e.differs(name, "") || !slices.ContainsFunc(ignoredPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	})
}
