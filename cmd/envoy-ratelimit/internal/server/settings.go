package server

import (
	"crypto/tls"
	"log/slog"
	"net"
	"path/filepath"
	"strconv"
	"strings"

	"google.golang.org/grpc/keepalive"

	"github.com/ratelimiter/ratelimiter/cmd/envoy-ratelimit/internal/config"
	"github.com/ratelimiter/ratelimiter/cmd/envoy-ratelimit/internal/decide"
)

// settings are what the environment says. The names and defaults are the original's.
type settings struct {
	dir       string
	decide    decide.Options
	keyPrefix string
	openStore storeOpener

	httpAddress, debugAddress   string
	grpcNetwork, grpcAddress    string
	metricsAddress, metricsPath string // empty for none
	grpcTLS                     *tls.Config
	connectionAge               keepalive.ServerParameters

	startsWithoutConfig                   bool
	healthNeedsDomain, healthNeedsStorage bool

	logLevel slog.Level
	logJSON  bool
}

var logLevels = map[string]slog.Level{
	"trace": slog.LevelDebug, "debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "warning": slog.LevelWarn,
	"error": slog.LevelError, "fatal": slog.LevelError, "panic": slog.LevelError,
}

func (e *environment) settings() settings {
	e.refuseUnsupported()
	s := settings{
		dir:       filepath.Join(e.text("RUNTIME_ROOT", "/srv/runtime_data/current"), e.text("RUNTIME_SUBDIRECTORY", ""), e.text("RUNTIME_APPDIRECTORY", "config")),
		decide:    e.decideOptions(),
		keyPrefix: e.text("CACHE_KEY_PREFIX", ""),
		openStore: e.storeOpener(),

		httpAddress:  e.address("", "8080"),
		debugAddress: e.address("DEBUG_", "6070"),
		grpcNetwork:  "tcp",
		grpcAddress:  e.address("GRPC_", "8081"),
		grpcTLS:      e.grpcTLS(),
		connectionAge: keepalive.ServerParameters{
			MaxConnectionAge: e.duration("GRPC_MAX_CONNECTION_AGE", "24h"), MaxConnectionAgeGrace: e.duration("GRPC_MAX_CONNECTION_AGE_GRACE", "1h"),
		},

		startsWithoutConfig: e.boolean("FORCE_START_WITHOUT_INITIAL_CONFIG"),
		healthNeedsDomain:   e.boolean("HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED"),
		healthNeedsStorage:  e.boolean("REDIS_HEALTH_CHECK_ACTIVE_CONNECTION"),

		logLevel: logLevels[e.choice("LOG_LEVEL", "warn", "warning", "trace", "debug", "info", "error", "fatal", "panic")],
		logJSON:  e.choice("LOG_FORMAT", "text", "json") == "json",
	}
	if socket := e.text("GRPC_UDS", ""); socket != "" {
		s.grpcNetwork, s.grpcAddress = "unix", socket
	}
	if e.boolean("USE_PROMETHEUS") && !e.boolean("DISABLE_STATS") {
		s.metricsAddress, s.metricsPath = e.text("PROMETHEUS_ADDR", ":9090"), "/"+strings.TrimPrefix(e.text("PROMETHEUS_PATH", "metrics"), "/")
	}
	return s
}

func (e *environment) address(prefix, port string) string {
	return net.JoinHostPort(e.text(prefix+"HOST", "0.0.0.0"), strconv.FormatUint(e.number(prefix+"PORT", port, 16), 10))
}

func (e *environment) fileOptions() config.Options {
	return config.Options{
		MergeDomains:   e.boolean("MERGE_DOMAIN_CONFIG"),
		CalendarMonths: e.boolean("USE_CALENDAR_MONTH_RATE_LIMIT"),
		IgnoreDotFiles: e.boolean("RUNTIME_IGNOREDOTFILES"),
	}
}

func (e *environment) decideOptions() decide.Options {
	opts := decide.Options{
		Config:                     e.fileOptions(),
		Shadow:                     e.boolean("SHADOW_MODE"),
		QuotaMode:                  e.boolean("QUOTA_MODE"),
		Metadata:                   e.boolean("RESPONSE_DYNAMIC_METADATA"),
		StopIncrementWhenOverLimit: e.boolean("STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT"),
		NearLimit: float32(parseVariable(e, "NEAR_LIMIT_RATIO", "0.8", "a number such as 0.8", func(text string) (float64, error) {
			return strconv.ParseFloat(text, 32)
		})),
	}
	if e.boolean("LIMIT_RESPONSE_HEADERS_ENABLED") {
		opts.Headers = &decide.HeaderNames{
			Limit:     e.text("LIMIT_LIMIT_HEADER", "RateLimit-Limit"),
			Remaining: e.text("LIMIT_REMAINING_HEADER", "RateLimit-Remaining"),
			Reset:     e.text("LIMIT_RESET_HEADER", "RateLimit-Reset"),
		}
	}
	return opts
}
