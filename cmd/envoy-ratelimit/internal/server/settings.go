package server

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caarlos0/env/v11"

	"github.com/ratelimiter/ratelimiter/cmd/envoy-ratelimit/internal/config"
	"github.com/ratelimiter/ratelimiter/cmd/envoy-ratelimit/internal/decide"
)

// settings are what the environment says. The names and defaults are the original's.
type settings struct {
	Root         string `env:"RUNTIME_ROOT" envDefault:"/srv/runtime_data/current"`
	Subdirectory string `env:"RUNTIME_SUBDIRECTORY"`
	AppDirectory string `env:"RUNTIME_APPDIRECTORY" envDefault:"config"`
	WatchRoot    bool   `env:"RUNTIME_WATCH_ROOT" envDefault:"true"`

	Decide  decide.Options
	Storage storageSettings

	HTTP  endpoint
	Debug endpoint     `envPrefix:"DEBUG_"`
	GRPC  grpcSettings `envPrefix:"GRPC_"`

	UsePrometheus  bool   `env:"USE_PROMETHEUS"`
	DisableStats   bool   `env:"DISABLE_STATS"`
	MetricsAddress string `env:"PROMETHEUS_ADDR" envDefault:":9090"`
	MetricsPath    string `env:"PROMETHEUS_PATH" envDefault:"/metrics"`

	StartsWithoutConfig bool `env:"FORCE_START_WITHOUT_INITIAL_CONFIG"`
	HealthNeedsDomain   bool `env:"HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED"`
	HealthNeedsStorage  bool `env:"REDIS_HEALTH_CHECK_ACTIVE_CONNECTION"`

	LogLevel  logLevel `env:"LOG_LEVEL" envDefault:"warn"`
	LogFormat string   `env:"LOG_FORMAT"` // all but json mean text

	ignored []string // the variables that are set to no effect
}

type endpoint struct {
	Host string `env:"HOST" envDefault:"0.0.0.0"`
	Port uint16 `env:"PORT"`
}

func (e endpoint) address() string { return net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port))) }

type grpcSettings struct {
	TCP         endpoint
	Socket      string        `env:"UDS"`
	MaxAge      time.Duration `env:"MAX_CONNECTION_AGE" envDefault:"24h"`
	MaxAgeGrace time.Duration `env:"MAX_CONNECTION_AGE_GRACE" envDefault:"1h"`
	TLS         serverTLS
}

// readSettings opens no file. A variable that is empty is unset.
func readSettings(environ []string) (settings, error) {
	variables := env.ToMap(environ)
	for name, value := range variables {
		variables[name] = strings.TrimSpace(value) // a secret that came from a file often ends in a newline
	}
	s := settings{ignored: ignoredNames(variables)}
	s.HTTP.Port, s.GRPC.TCP.Port, s.Debug.Port = 8080, 8081, 6070
	err := env.ParseWithOptions(&s, env.Options{Environment: variables})
	if err != nil {
		err = blame(variables)
	}
	return s, errors.Join(refuseUnsupported(variables), err)
}

// blame tries each variable alone, since the library's errors name the Go field and not the variable.
func blame(variables map[string]string) (err error) {
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		alone := env.Options{Environment: map[string]string{name: variables[name]}}
		if bad, ok := errors.AsType[env.ParseError](env.ParseWithOptions(new(settings), alone)); ok {
			err = errors.Join(err, fmt.Errorf("%s is not a valid %s: %w", name, bad.Type.Name(), bad.Err))
		}
	}
	return err
}

func (s *settings) dir() string { return filepath.Join(s.Root, s.Subdirectory, s.AppDirectory) }

// listFiles takes config.yaml as well as config/ where the original does: in a subdirectory of a watched root.
func (s *settings) listFiles() ([]config.File, error) {
	if s.WatchRoot && s.Subdirectory != "" {
		return config.ListNamed(filepath.Join(s.Root, s.Subdirectory), s.AppDirectory, s.Decide.Config)
	}
	return config.List(s.dir(), s.Decide.Config)
}

type logLevel slog.Level

var logLevels = map[string]slog.Level{
	"trace": slog.LevelDebug, "debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "warning": slog.LevelWarn,
	"error": slog.LevelError, "fatal": slog.LevelError, "panic": slog.LevelError,
}

func (l *logLevel) UnmarshalText(text []byte) error {
	level, known := logLevels[strings.ToLower(string(text))]
	if !known {
		return fmt.Errorf("use debug, info, warn or error, not %.60q", text)
	}
	*l = logLevel(level)
	return nil
}
