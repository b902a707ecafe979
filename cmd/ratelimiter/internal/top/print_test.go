package top

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/cmd/internal/cli"
)

var (
	noon   = time.Date(2026, 5, 4, 12, 0, 0, 0, time.UTC)
	sample = Report{Rules: []Rule{
		{
			Name:    "bob's",
			Refused: []Key{{Key: "alice", Refusals: 41, Reset: Reset{"bob's", "1"}}, {Key: "\x1b[2J\t\u009b\u202e", Refusals: 2, Reset: Reset{"bob's", "2"}}},
			Blocked: []Key{{Key: "alice", Refusals: 41, Until: noon, Reset: Reset{"bob's", "1"}}},
		},
		{Name: "s", Shadow: true, MoreBlocked: true, Blocked: []Key{{Key: "carol", Until: noon, Estimated: true, Reset: Reset{"s", "3"}}}},
	}}
)

func TestTable(t *testing.T) {
	var out strings.Builder
	require.NoError(t, sample.WriteTable(&out, noon, "curl URL"))
	assert.Equal(t, `Rule: bob's
  KEY                     REFUSALS   BLOCKED                         ID
  alice                   41         until 2026-05-04 12:00:00 UTC   1
  \x1b[2J\t\u009b\u202e   2          no                              2

Rule: s (a shadow rule, which only would have refused these keys)
  KEY     REFUSALS   BLOCKED                                       ID
  carol   0          until 2026-05-04 12:00:00 UTC at the latest   3
  More keys are blocked than the list has room for.

The counts are this instance's own, and halve every five minutes.
To reset a key and lift its block, send its rule and ID. For the first key above:
  curl URL -d '{"rule":"bob'\''s","id":"1"}'
`, out.String())
}

func TestJSONIsSafeOnATerminal(t *testing.T) {
	var out strings.Builder
	require.NoError(t, cli.WriteJSON(&out, sample))
	assert.Regexp(t, `^[\n -~]*$`, out.String())
	var read Report
	require.NoError(t, json.Unmarshal([]byte(out.String()), &read))
	assert.Equal(t, sample, read)
}
