package promlimit_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/time/rate"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/promlimit"
	"github.com/ratelimiter/ratelimiter/rules"
)

func Example() {
	template, mux := rate.NewLimiter(rate.Every(time.Minute), 2), http.NewServeMux()
	set, err := rules.Parse("rules.json", []byte(`{"routes": [{"name": "api", "route": "/api/*", "limit": 10, "interval": "1m"}]}`))
	if err != nil {
		log.Fatal(err)
	}

	metrics := promlimit.NewCollector()
	prometheus.MustRegister(metrics)
	mux.Handle("GET /metrics", promhttp.Handler())

	logins, err := ratelimiter.New(template, metrics.LimiterOptions("login", ratelimiter.Options{}))
	if err != nil {
		log.Panic(err)
	}
	defer logins.Close()

	api, err := rules.New(set, metrics.RulesOptions(rules.Options{}))
	if err != nil {
		log.Panic(err)
	}
	defer api.Close()
	defer prometheus.Unregister(metrics)

	for range 3 {
		logins.GetOrAdd("alice").Allow()
	}
	scrape := httptest.NewRecorder()
	api.Handler(mux).ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(scrape.Body.String()) {
		if strings.Contains(line, `"allowed"`) || strings.Contains(line, `"denied"`) {
			fmt.Print(line)
		}
	}
	// Output:
	// ratelimiter_decisions_total{outcome="allowed",rule="api"} 0
	// ratelimiter_decisions_total{outcome="allowed",rule="login"} 2
	// ratelimiter_decisions_total{outcome="denied",rule="api"} 0
	// ratelimiter_decisions_total{outcome="denied",rule="login"} 1
}
