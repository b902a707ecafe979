//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

const alertsFile = "deploy/alerts.yaml"

func dashboardQueries(t *testing.T) (queries []string) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal([]byte(read(t, "deploy/dashboard.json")), &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	require.NotEmpty(t, queries)
	return queries
}

func TestAlerts(t *testing.T) {
	promtool := testserver.Require(t, "promtool")
	succeed(t, promtool, "check", "rules", "../../"+alertsFile)
	succeed(t, promtool, "test", "rules", "testdata/alerts_test.yaml")
}

func TestDashboardQueriesParse(t *testing.T) {
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, query := range dashboardQueries(t) {
		rules += fmt.Sprintf("  - {record: query%d, expr: %q}\n", i, strings.ReplaceAll(query, "$__rate_interval", "1m"))
	}
	succeed(t, testserver.Require(t, "promtool"), "check", "rules", write(t, "queries.yaml", rules))
}

func TestAlertsAndDashboardNameMetricsThatExist(t *testing.T) {
	s := servicetest.Start(t, limitOf(1), binary) // on a state file, the one storage that has every series
	exported := servicetest.Ask(t, "GET", s.Admin+"/metrics", "").Body
	for _, text := range []string{read(t, alertsFile), read(t, "deploy/dashboard.json")} {
		names := regexp.MustCompile(`\bratelimiter_\w+`).FindAllString(text, -1)
		require.NotEmpty(t, names)
		for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
			assert.True(t, regexp.MustCompile(`(?m)^`+name+`[ {]`).MatchString(exported), "the service has no %s", name)
		}
	}
}
