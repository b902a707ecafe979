package server_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/ratelimiter/ratelimiter/cmd/envoy-ratelimit/internal/server"
	"github.com/ratelimiter/ratelimiter/internal/testing/envoytest"
	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
)

// limitOf has windows of 90 years, so that none ends during a test.
func limitOf(n string) string {
	return "domain: edge\ndescriptors: [{key: user, rate_limit: {unit: year, unit_multiplier: 90, requests_per_unit: " + n + "}}]\n"
}

const inMemory = "BACKEND_TYPE=memory"

type instance struct {
	*envoytest.Service
	t      *testing.T
	reload chan os.Signal
	stop   func()
}

func start(t *testing.T, yaml string, environ ...string) instance {
	return run(t, envoytest.New(t, yaml, environ...))
}

func run(t *testing.T, s *envoytest.Service) instance {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan struct{})
	i := instance{s, t, make(chan os.Signal), func() { cancel(); <-ended }}
	go func() {
		defer close(ended)
		assert.Zero(t, server.Command{Environ: s.Environ, Stdout: s.Output, Stderr: s.Output, Reload: i.reload}.Run(ctx, nil), s.Log())
	}()
	t.Cleanup(i.stop)
	s.AwaitStart()
	return i
}

func (i instance) get(address, path string) servicetest.Reply {
	return servicetest.Ask(i.t, "GET", "http://"+address+path, "")
}

func (i instance) allows(user string) bool {
	response, err := i.Client()(i.t.Context(), envoytest.Request("edge", "user="+user))
	require.NoError(i.t, err)
	return response.GetOverallCode() == rls.RateLimitResponse_OK
}

func (i instance) await(address, path, text string) {
	i.t.Helper()
	require.True(i.t, servicetest.Eventually(func() bool { return strings.Contains(i.get(address, path).Body, text) }), "%s lacks %s\n%s", path, text, i.Log())
}

func TestEveryListener(t *testing.T) {
	s := start(t, limitOf("2"), inMemory, "USE_PROMETHEUS=true", "LOG_LEVEL=debug", "USE_STATSD=true", "STATSD_HOST=x", "TRACING_ENABLED=false")
	post := func(body string) servicetest.Reply { return servicetest.Ask(t, "POST", "http://"+s.HTTP+"/json", body) }
	const call = `{"domain": "edge", "descriptors": [{"entries": [{"key": "user", "value": "secret"}]}]}`

	assert.True(t, s.allows("secret"))
	assert.Equal(t, 200, post(call).Status)
	refusal := post(call)
	assert.Equal(t, 429, refusal.Status)
	assert.Regexp(t, `"overallCode": ?"OVER_LIMIT"`, refusal.Body)
	for _, bad := range []string{"", `{"domian": "edge"}`, `{"domain": "edge"}`, strings.Repeat(" ", 4<<20) + call} {
		assert.Equal(t, 400, post(bad).Status)
	}
	_, err := s.Client()(t.Context(), envoytest.Request(""))
	assert.Equal(t, codes.Unknown, status.Code(err))

	assert.Equal(t, "OK", s.get(s.HTTP, "/healthcheck").Body)
	for _, name := range []string{"", "ratelimit"} {
		health, err := healthpb.NewHealthClient(s.Dial()).Check(t.Context(), &healthpb.HealthCheckRequest{Service: name})
		require.NoError(t, err)
		assert.Equal(t, healthpb.HealthCheckResponse_SERVING, health.GetStatus())
	}
	assert.Contains(t, s.get(s.Debug, "/rlconfig").Body, "edge.user: unit=YEAR requests_per_unit=2,")
	metrics := s.get(s.Metrics, "/metrics").Body
	for _, series := range []string{
		`rate_limit_total_hits{domain="edge",key1="user"} 3`, `rate_limit_over_limit{domain="edge",key1="user"} 1`, `config_load_success 1`,
		`total_requests{grpc_method="ShouldRateLimit"} 2`, `should_rate_limit_error{err_type="service_error"} 2`,
	} {
		assert.Contains(t, metrics, "\nratelimit_service_"+series+"\n")
	}
	assert.Contains(t, s.Log(), `names="[STATSD_HOST USE_STATSD]"`)
	assert.Contains(t, s.Log(), `msg=call domain=edge code=OK descriptors="user: OK, 1 of 2 left"`)
	assert.Contains(t, s.Log(), `msg=call domain=edge code=OVER_LIMIT descriptors="user: OVER_LIMIT, 0 of 2 left"`)
	assert.Contains(t, s.Log(), `msg=call domain="" error="rate limit domain must not be empty"`)
	assert.NotContains(t, s.Log()+metrics, "secret")
}

func TestShadowModeCountsTheCallsThatItLetsThrough(t *testing.T) {
	s := start(t, limitOf("1"), inMemory, "USE_PROMETHEUS=true", "SHADOW_MODE=true")
	for range 3 {
		assert.True(t, s.allows("a"))
	}
	assert.Contains(t, s.get(s.Metrics, "/metrics").Body, "\nratelimit_service_global_shadow_mode 2\n")
}

func TestUnknownDomainsLeaveABoundedTrace(t *testing.T) {
	s := start(t, limitOf("1"), inMemory, "USE_PROMETHEUS=true")
	client := s.Client()
	domains := []string{"edge", "my-egde", "my-egde"}
	for i := range 300 {
		domains = append(domains, fmt.Sprint(i, strings.Repeat("é\n", 1000)))
	}
	for _, domain := range domains {
		_, err := client(t.Context(), envoytest.Request(domain, "user=secret", "path=secret"))
		require.NoError(t, err)
	}
	metrics := s.get(s.Metrics, "/metrics").Body
	assert.Contains(t, metrics, "\nratelimit_service_rate_limit_my_egde_domain_not_found 4\n")
	assert.Contains(t, metrics, "\nratelimit_service_rate_limit_domain_not_found 402\n")
	assert.Equal(t, 101, strings.Count(metrics, "domain_not_found counter"))
	assert.Equal(t, 1, strings.Count(s.Log(), "domain=my-egde"))
	assert.Equal(t, 101, strings.Count(s.Log(), "\n"))
	assert.Less(t, len(s.Log()), 40_000)
	assert.NotContains(t, s.Log()+metrics, "secret")
}

func TestReloads(t *testing.T) {
	s := start(t, limitOf("1"), inMemory, "USE_PROMETHEUS=true")
	assert.True(t, s.allows("a"))
	s.Write("limits.yaml", limitOf("2"))
	s.await(s.Debug, "/rlconfig", "requests_per_unit=2")
	assert.Equal(t, []bool{true, false}, []bool{s.allows("a"), s.allows("a")}, "the count is kept")

	s.Write("limits.yaml", limitOf("many"))
	s.await(s.Metrics, "/metrics", "config_load_error 1\n")
	assert.False(t, s.allows("a"))
	s.reload <- syscall.SIGHUP
	s.await(s.Metrics, "/metrics", "config_load_error 2\n")
	assert.Contains(t, s.Log(), "limits.yaml: line 2: requests_per_unit must be")
}

func TestAConfigMap(t *testing.T) {
	service := envoytest.New(t, "", inMemory, "RUNTIME_IGNOREDOTFILES=false")
	at := func(name string) string { return filepath.Join(service.Dir, name) }
	publish := func(version string) {
		require.NoError(t, os.Mkdir(at("..v"+version), 0o700))
		service.Write("..v"+version+"/limits.yaml", limitOf(version))
		require.NoError(t, os.Symlink("..v"+version, at("..data_tmp")))
		require.NoError(t, os.Rename(at("..data_tmp"), at("..data")))
	}
	publish("1")
	require.NoError(t, os.Remove(at("limits.yaml")))
	require.NoError(t, os.Symlink("..data/limits.yaml", at("limits.yaml")))
	s := run(t, service)
	s.await(s.Debug, "/rlconfig", "requests_per_unit=1")
	publish("2")
	s.await(s.Debug, "/rlconfig", "requests_per_unit=2")
}

func TestAWatchedRootLoadsWhatIsNamedLikeTheFolder(t *testing.T) {
	service := envoytest.New(t, limitOf("1"), inMemory, "RUNTIME_WATCH_ROOT=")
	service.Write("../config.yaml", limitOf("2"))
	service.Write("../configuration.txt", "not YAML")
	require.NoError(t, os.RemoveAll(service.Dir))
	s := run(t, service)
	s.await(s.Debug, "/rlconfig", "edge.user: unit=YEAR requests_per_unit=2")
	for _, folder := range []string{"config", "config.d"} {
		require.NoError(t, os.Mkdir(filepath.Join(s.Dir, "..", folder), 0o700))
		s.Write("../"+folder+"/more.yaml", strings.Replace(limitOf("3"), "edge", folder, 1))
		s.await(s.Debug, "/rlconfig", folder+".user: ")
	}

	unwatched := envoytest.New(t, limitOf("1"), inMemory, "RUNTIME_WATCH_ROOT=false")
	unwatched.Write("../config.yaml", "not YAML")
	assert.True(t, run(t, unwatched).allows("a"))
}

func TestAStartWithoutConfiguration(t *testing.T) {
	s := start(t, "domain:", inMemory, "FORCE_START_WITHOUT_INITIAL_CONFIG=true", "HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED=true")
	_, err := s.Client()(t.Context(), envoytest.Request("edge", "user=a"))
	require.ErrorContains(t, err, "no rate limit configuration loaded")
	assert.Equal(t, 500, s.get(s.HTTP, "/healthcheck").Status)
	s.Write("limits.yaml", limitOf("1"))
	s.await(s.HTTP, "/healthcheck", "OK")
	assert.True(t, s.allows("a"))
}

func command(t *testing.T, s *envoytest.Service, args ...string) (code int, output string) {
	var out bytes.Buffer
	code = server.Command{Environ: s.Environ, Stdout: &out, Stderr: &out}.Run(t.Context(), args)
	return code, out.String()
}

func TestWhatStopsTheStart(t *testing.T) {
	for environ, want := range map[string]string{
		"CONFIG_TYPE=GRPC_XDS_SOTW":                      "CONFIG_TYPE=GRPC_XDS_SOTW is not supported",
		"WEEK_RATE_LIMIT_RESET_DAY=Monday":               "WEEK_RATE_LIMIT_RESET_DAY=Monday is not supported",
		"SHADOW_MODE=yes PORT=http":                      "PORT is not a valid uint16: strconv.ParseUint: parsing \"http\": invalid syntax\nSHADOW_MODE is not a valid bool",
		"LOG_LEVEL=loud":                                 "LOG_LEVEL is not a valid",
		"BACKEND_TYPE=redis REDIS_TYPE=ring":             "REDIS_TYPE must be",
		"BACKEND_TYPE=mongo://u:secret@h":                "unknown storage",
		"BACKEND_TYPE=memcache":                          "needs MEMCACHE_HOST_PORT",
		"BACKEND_TYPE=redis REDIS_URL=a:1,b:2":           "set REDIS_TYPE to cluster or sentinel",
		"BACKEND_TYPE=redis REDIS_URL=redis://:secret%@": "REDIS_URL is not valid",
		"GRPC_CLIENT_TLS_SAN=envoy":                      "set GRPC_SERVER_USE_TLS=true",
		"GRPC_SERVER_USE_TLS=true":                       "needs GRPC_SERVER_TLS_CERT",
		"RUNTIME_APPDIRECTORY=absent":                    "the limits are read from $RUNTIME_ROOT",
	} {
		code, output := command(t, envoytest.New(t, limitOf("1"), strings.Fields(inMemory+" "+environ)...))
		assert.Equal(t, 1, code, environ)
		assert.Contains(t, output, want)
		assert.NotContains(t, output, "secret")
	}
}

func TestCheck(t *testing.T) {
	s := envoytest.New(t, limitOf("5"))
	code, output := command(t, s, "check", s.Dir)
	assert.Zero(t, code)
	assert.Equal(t, "edge.user: unit=YEAR requests_per_unit=5, shadow_mode: false, quota_mode: false, unit_multiplier: 90\n", output)

	code, output = command(t, envoytest.New(t, limitOf("5"), "CONFIG_TYPE=GRPC_XDS_SOTW"), "check", s.Dir)
	assert.Equal(t, 1, code)
	assert.Contains(t, output, "CONFIG_TYPE=GRPC_XDS_SOTW is not supported")

	s.Write("more.yaml", limitOf("6"))
	code, output = command(t, s, "check", s.Dir)
	assert.Equal(t, 1, code)
	assert.Contains(t, output, "more.yaml: line 1: ")
	code, _ = command(t, s, "check", t.TempDir())
	assert.Equal(t, 1, code)
	code, _ = command(t, s, "check")
	assert.Equal(t, 2, code)
}

func TestEveryLogFormatButJSONIsText(t *testing.T) {
	for format, want := range map[string]string{"JSON": `"msg":"loaded"`, "console": "msg=loaded", "": "msg=loaded"} {
		assert.Contains(t, start(t, limitOf("1"), inMemory, "LOG_LEVEL=INFO", "LOG_FORMAT="+format).Log(), want)
	}
}
