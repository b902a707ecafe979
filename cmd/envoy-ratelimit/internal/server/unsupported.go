package server

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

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

// ignoredPrefixes begin the names of the original's variables that change no answer.
var ignoredPrefixes = []string{
	"USE_STATSD", "USE_DOG_STATSD", "STATSD_", "STATS_FLUSH_INTERVAL", "EXTRA_TAGS", "SANITIZE_DESCRIPTOR_METRIC_DOTS",
	"PROMETHEUS_MAPPER_YAML", "PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS", "TRACING_",
	"LOCAL_CACHE_SIZE_IN_BYTES", "EXPIRATION_JITTER_MAX_SECONDS", "GRPC_MAX_CONCURRENT_STREAMS", "MEMCACHE_MAX_IDLE_CONNS",
	"REDIS_PERSECOND", "REDIS_POOL_", "REDIS_PIPELINE_", "REDIS_CLUSTER_PIPELINE_", "REDIS_STARTUP_", "REDIS_TCP_", "REDIS_TIMEOUT",
	"REDIS_IO_TIMEOUT", "REDIS_MAX_INFLIGHT", "REDIS_CLOSE_CONNECTION_", "REDIS_HEALTH_CHECK_PING_INTERVAL", "REDIS_HEALTH_CHECK_FAILURE_",
}

// isOn reports whether a value is neither empty nor false.
func isOn(value string) bool {
	on, err := strconv.ParseBool(value)
	return on || err != nil && value != ""
}

func refuseUnsupported(variables map[string]string) (err error) {
	for _, v := range unsupported {
		if value := variables[v.name]; isOn(value) && !strings.EqualFold(value, v.unset) {
			err = errors.Join(err, fmt.Errorf("%s=%.60s is not supported: %s", v.name, value, v.remedy))
		}
	}
	return err
}

func ignoredNames(variables map[string]string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(variables)), func(name string) bool {
		return !isOn(variables[name]) || !slices.ContainsFunc(ignoredPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	})
}
