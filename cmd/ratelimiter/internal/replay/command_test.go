package replay

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/cmd/internal/cli"
)

const (
	root        = "../../../../"
	sampleRules = root + "examples/replay/rules.json"
	sampleLog   = root + "examples/replay/access.log.gz"
)

func run(t *testing.T, stdin string, args ...string) (string, error) {
	var stdout, stderr strings.Builder
	err := Command{Stdin: strings.NewReader(stdin), Stdout: &stdout, Stderr: &stderr}.Run(t.Context(), args)
	assert.Empty(t, stderr.String(), "no progress bar, as this is no terminal")
	return stdout.String(), err
}

func TestTheManualShowsWhatTheSamplePrints(t *testing.T) {
	out, err := run(t, "", "-f", sampleRules, sampleLog)
	require.NoError(t, err)
	manual, err := os.ReadFile(root + "docs/replay.md")
	require.NoError(t, err)
	firstRule, _, found := strings.Cut(out, "\nlogin: ")
	require.True(t, found)
	assert.Contains(t, string(manual), firstRule)
}

func TestJSONFromStandardInputWithAPage(t *testing.T) {
	page := filepath.Join(t.TempDir(), "report.html")
	log := strings.Repeat(strings.Replace(combined("192.0.2.1 - -", 0, ""), "/a", "/api/a", 1), 32) + "<script>\x1b[2J\u009b\n"
	for range 2 { // the second time replaces the page
		out, err := run(t, log, "-", "-json", "-f", sampleRules, "-html", page)
		require.NoError(t, err)
		assert.Regexp(t, `^[ -~]*\n$`, out)

		type rule struct {
			Name                                string
			Matched, Refused, Keys, KeysRefused int
		}
		var got struct {
			Lines, Skipped int
			Rules          []rule
		}
		require.NoError(t, json.Unmarshal([]byte(out), &got))
		assert.Equal(t, []int{33, 1}, []int{got.Lines, got.Skipped})
		assert.Equal(t, []rule{{"api", 32, 2, 1, 1}, {Name: "login"}}, got.Rules)
	}
	html, err := os.ReadFile(page)
	require.NoError(t, err)
	assert.Contains(t, string(html), "<svg")
	assert.Contains(t, string(html), "&lt;script&gt;")
}

func TestBadCommandLines(t *testing.T) {
	log := filepath.Join(t.TempDir(), "access.log")
	require.NoError(t, os.WriteFile(log, []byte(combined("192.0.2.1 - -", 0, "")), 0o600))

	_, err := run(t, "", "-html", log, sampleLog)
	assert.ErrorContains(t, err, "would overwrite")
	assert.True(t, cli.IsUsage(err))
	_, err = run(t, "", log, "-rules", sampleRules)
	assert.True(t, cli.IsUsage(err))
	_, err = run(t, "", "-f", log, log)
	assert.ErrorContains(t, err, "line 1")
	_, err = run(t, "", sampleRules)
	assert.ErrorContains(t, err, "Caddy")
	out, err := run(t, "", "-h")
	assert.ErrorIs(t, err, flag.ErrHelp)
	assert.Contains(t, out, "-html file")
}
