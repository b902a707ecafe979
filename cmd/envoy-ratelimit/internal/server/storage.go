package server

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimiter/ratelimiter/cmd/internal/store"
)

type storeOpener func(context.Context) (store.Store, error)

// storeOpener takes one of the original's two backends, or else one of our storages by its name.
func (e *environment) storeOpener() storeOpener {
	backend := e.text("BACKEND_TYPE", "redis")
	switch strings.ToLower(backend) {
	case "redis":
		connect := e.redisClient()
		return func(context.Context) (store.Store, error) { return store.Redis(connect()), nil }
	case "memcache", "memcached":
		servers, config := e.list("MEMCACHE_HOST_PORT"), e.clientTLS("MEMCACHE_TLS")
		if len(servers) == 0 {
			e.fail("BACKEND_TYPE=%s needs MEMCACHE_HOST_PORT, such as memcached:11211", backend)
		}
		return func(context.Context) (store.Store, error) { return store.Memcached(servers, config) }
	}
	return func(ctx context.Context) (store.Store, error) {
		s, err := store.Open(ctx, backend, store.Options{})
		if err != nil {
			return s, fmt.Errorf("BACKEND_TYPE is not redis or memcache, nor a storage that opens: %w", err)
		}
		return s, nil
	}
}

func (e *environment) redisClient() (connect func() redis.UniversalClient) {
	opts := &redis.UniversalOptions{Addrs: e.list("REDIS_URL"), TLSConfig: e.clientTLS("REDIS_TLS")}
	opts.Username, opts.Password = userAndPassword(e.redisAuth())
	opts.SentinelUsername, opts.SentinelPassword = userAndPassword(e.text("REDIS_SENTINEL_AUTH", ""))
	if len(opts.Addrs) == 0 {
		opts.Addrs = []string{"/var/run/nutcracker/ratelimit.sock"}
	}
	for i, address := range opts.Addrs {
		if !strings.Contains(address, "://") {
			continue
		}
		// The original's client takes a URL as well. An error never quotes one, as it may hold a password.
		url, err := redis.ParseURL(address)
		if err != nil {
			e.fail("REDIS_URL is not valid; write it like redis:6379, and put the password in REDIS_AUTH")
			return nil
		}
		if opts.Addrs[i], opts.DB = url.Addr, url.DB; opts.Password == "" {
			opts.Username, opts.Password = url.Username, url.Password
		}
		if opts.TLSConfig == nil && url.TLSConfig != nil {
			opts.TLSConfig = new(tls.Config)
		}
	}

	switch e.choice("REDIS_TYPE", "single", "cluster", "sentinel") {
	case "cluster":
		return func() redis.UniversalClient { return redis.NewClusterClient(opts.Cluster()) }
	case "sentinel":
		if opts.MasterName, opts.Addrs = opts.Addrs[0], opts.Addrs[1:]; len(opts.Addrs) == 0 {
			e.fail("for Sentinel, REDIS_URL is the master's name and then the sentinels, as in main,sentinel-0:26379,sentinel-1:26379")
		}
		return func() redis.UniversalClient { return redis.NewFailoverClient(opts.Failover()) }
	}
	if len(opts.Addrs) > 1 {
		e.fail("REDIS_URL has several addresses; give one, or set REDIS_TYPE to cluster or sentinel")
	}
	// REDIS_SOCKET_TYPE is not needed: the address shows it.
	single := opts.Simple()
	if single.Network = "tcp"; !strings.Contains(single.Addr, ":") {
		single.Network = e.choice("REDIS_SOCKET_TYPE", "unix", "tcp")
	}
	return func() redis.UniversalClient { return redis.NewClient(single) }
}

func (e *environment) redisAuth() string {
	path := e.text("REDIS_AUTH_FILE", "")
	if path == "" {
		return e.text("REDIS_AUTH", "")
	}
	auth, err := os.ReadFile(path)
	if err != nil {
		e.fail("REDIS_AUTH_FILE: %w", err)
	}
	return strings.TrimSpace(string(auth))
}

func userAndPassword(auth string) (user, password string) {
	if user, password, both := strings.Cut(auth, ":"); both {
		return user, password
	}
	return "", auth
}
