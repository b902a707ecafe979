package rules_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
	"github.com/ratelimiter/ratelimiter/rules"
	"github.com/ratelimiter/ratelimiter/storage/file"
	"github.com/ratelimiter/ratelimiter/storage/redisstore"
	"github.com/ratelimiter/ratelimiter/storage/ristretto"
)

func tolerating(tolerance string) string {
	return routes(fmt.Sprintf(`"route": "/", "algorithm": "SlidingWindowLog", "limit": 100, "interval": "1h", "tolerance": %q`, tolerance))
}

func onRedis(t *testing.T, server *testserver.Server) ratelimiter.Storage {
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	return redisstore.New(client, redisstore.Options{})
}

func admitted(h http.Handler, requests int) (n int) {
	for range requests {
		if send(h, "GET /").Code == http.StatusOK {
			n++
		}
	}
	return n
}

func TestToleranceErrorsNameTheCause(t *testing.T) {
	for value, want := range map[string]string{
		`1`:      `needs a % sign, since a bare 1 is ambiguous: write "1%"`,
		`0.01`:   `needs a % sign, since a bare 0.01 is ambiguous: write "1%"`,
		`"5"`:    "needs a % sign",
		`"-1%"`:  "must not be negative",
		`"51%"`:  `must be at most "50%"`,
		`"Inf%"`: `must be at most "50%"`,
		`"NaN%"`: `must be a percentage such as "1%" or "0.5%", but "NaN" is not a number`,
	} {
		field := `"tolerance": ` + value
		for _, text := range []string{"{" + field + "}", routes(hourly + `"route": "/", "limit": 1, ` + field)} {
			_, err := rules.Parse("my.json", []byte(text))
			assert.ErrorContains(t, err, "my.json: line 1: tolerance "+want)
		}
	}
	_, err := rules.Parse("my.json", []byte(routes(`"route": "/", "limit": 1, "algorithm": "InFlight", "tolerance": "1%"`)))
	assert.ErrorContains(t, err, "an InFlight rule asks the storage for every place, so it has no tolerance")
}

func TestAnAddedToleranceSparesTheWaitAndCloseWritesItsCharges(t *testing.T) {
	server := testserver.Redis(t)
	limiter, h := start(t, with(`"onFailure": "closed"`, tolerating("0%")), rules.Options{Storage: onRedis(t, server), Timeout: 10 * time.Second})
	require.Equal(t, 1, admitted(h, 1))
	require.NoError(t, limiter.Update(parse(t, with(`"onFailure": "closed"`, tolerating("20%")))))

	server.Command("CLIENT PAUSE 60000 WRITE")
	require.Equal(t, 5, admitted(h, 5))
	server.Command("CLIENT UNPAUSE")
	require.NoError(t, limiter.Close())

	_, other := start(t, tolerating("0%"), rules.Options{Storage: onRedis(t, server), Timeout: 10 * time.Second})
	assert.Equal(t, 94, admitted(other, 100))
}

func TestChangingTheToleranceKeepsUsage(t *testing.T) {
	for name, open := range map[string]func(*testing.T) ratelimiter.Storage{
		"default": func(*testing.T) ratelimiter.Storage { return nil },
		"redis":   func(t *testing.T) ratelimiter.Storage { return onRedis(t, testserver.Redis(t)) },
		"file": func(t *testing.T) ratelimiter.Storage {
			storage, err := file.Open(filepath.Join(t.TempDir(), "usage"), file.Options{})
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, storage.Close()) })
			return storage
		},
		"ristretto": func(t *testing.T) ratelimiter.Storage {
			storage, err := ristretto.New(ristretto.Options{})
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, storage.Close()) })
			return storage
		},
	} {
		t.Run(name, func(t *testing.T) {
			limiter, h := start(t, tolerating("0%"), rules.Options{Storage: open(t), Timeout: 10 * time.Second})
			for _, next := range []string{"20%", "30%", "20%", "0%"} {
				require.Equal(t, 5, admitted(h, 5))
				require.NoError(t, limiter.Update(parse(t, tolerating(next))))
			}
			assert.Equal(t, 80, admitted(h, 100))
		})
	}
}
