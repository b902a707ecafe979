package rulefile_test

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

func keyOf(t *testing.T, spelled string) *rulefile.Key {
	t.Helper()
	if spelled != "" {
		spelled = `, "key": ` + spelled
	}
	file, err := rulefile.Read("test", strings.NewReader(`{"routes": [{"route": "/{id}/{token}", "limit": 1, "interval": "1s"`+spelled+`}]}`))
	require.NoError(t, err)
	return &file.Rules[0].Key
}

func fingerprint(value string) string {
	digest := sha256.Sum256([]byte(value))
	return fmt.Sprintf("sha256:%x", digest[:4])
}

const generated = "sk4f9a0c2e7b1d8356"

func TestLabelShowsNamesAndAddresses(t *testing.T) {
	for spelled, values := range map[string][]string{
		"":                    {"alice", "~alice", "~preflight alice", "a.very.long.name.1984@example.com", "international-business-machines", "customer-12345678"},
		`"header:User-Agent"`: {"python-requests/2.31.0 (X11; x86_64)"},
		`"ip"`:                {"192.0.2.7", "2001:db8:aaaa:bbbb::/64", "2001:db8:aaaa:bbbb:cccc:dddd:eeee:ffff"},
		`"header:X-Tenant"`:   {"acme"},
		`"path:id"`:           {"42"},
	} {
		key := keyOf(t, spelled)
		for _, value := range values {
			assert.Equal(t, value, key.Label(key.Stored(value)))
		}
	}
}

func TestLabelHidesCredentials(t *testing.T) {
	for spelled, values := range map[string][]string{
		"":                   {generated, "AbCdEfGhIjKlMnOpQrSt", "sk-live-1234-5678", "my-secret-value-1", strings.Repeat("x", 24), "192.0.2.7:" + generated, "192.0.2.7/" + generated, "fe80::1%" + generated},
		`"bearer"`:           {"short"},
		`"cookie:id"`:        {"short"},
		`"query:id"`:         {"short"},
		`"header:X-Api-Key"`: {"short", "192.0.2.7", "~short"},
		`"path:token"`:       {"short"},
		`"basic-auth"`:       {generated},
		`["ip", "bearer"]`:   {web.Join("192.0.2.7", "short")},
	} {
		key := keyOf(t, spelled)
		for _, value := range values {
			assert.Equal(t, fingerprint(value), key.Label(key.Stored(value)), "%s under %s", value, spelled)
		}
	}
}

func TestLabelOfKeysThatAreNotOneValue(t *testing.T) {
	list, bearer, global := keyOf(t, `["ip", "path:id"]`), keyOf(t, `"bearer"`), keyOf(t, `"global"`)
	assert.Equal(t, "192.0.2.7, 42", list.Label(web.Join("192.0.2.7", "42")))
	assert.Equal(t, "192.0.2.7, "+fingerprint(generated), list.Label(web.Join("192.0.2.7", generated)))
	assert.Equal(t, "alice", list.Label("alice"))
	assert.Equal(t, fingerprint(generated), list.Label(generated))
	assert.Equal(t, "192.0.2.7", bearer.Label(web.Keyless("192.0.2.7")))
	assert.Equal(t, "192.0.2.7 (preflights)", bearer.Label(web.Preflight(web.Keyless("192.0.2.7"))))
	assert.Equal(t, "all callers", global.Label(""))
	assert.Equal(t, "all callers (preflights)", global.Label(web.Preflight("")))
}
