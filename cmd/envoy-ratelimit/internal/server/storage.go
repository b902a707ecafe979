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
	opts := e.redisOptions()
	switch e.choice("REDIS_TYPE", "single", "cluster", "sentinel") {
	case "cluster":
		return func() redis.UniversalClient { return redis.NewClusterClient(opts.Cluster()) }
	case "sentinel":
		opts.MasterName, opts.Addrs = opts.Addrs[0], opts.Addrs[1:]
		if len(opts.Addrs) == 0 {
			e.fail("for Sentinel, REDIS_URL is the master's name and then the sentinels, as in main,sentinel-0:26379,sentinel-1:26379")
		}
		return func() redis.UniversalClient { return redis.NewFailoverClient(opts.Failover()) }
	}
	if len(opts.Addrs) > 1 {
		e.fail("REDIS_URL has several addresses; give one, or set REDIS_TYPE to cluster or sentinel")
	}
	single := opts.Simple()
	single.Network = "tcp" // an address with a port needs no REDIS_SOCKET_TYPE
	if !strings.Contains(single.Addr, ":") {
		single.Network = e.choice("REDIS_SOCKET_TYPE", "unix", "tcp")
	}
	return func() redis.UniversalClient { return redis.NewClient(single) }
}

// redisOptions returns at least one address.
func (e *environment) redisOptions() *redis.UniversalOptions {
	opts := &redis.UniversalOptions{Addrs: e.list("REDIS_URL"), TLSConfig: e.clientTLS("REDIS_TLS")}
	opts.Username, opts.Password = userAndPassword(e.text("REDIS_AUTH", ""))
	opts.SentinelUsername, opts.SentinelPassword = userAndPassword(e.text("REDIS_SENTINEL_AUTH", ""))
	opts.CredentialsProviderContext = e.redisAuthFile()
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
			break
		}
		opts.Addrs[i], opts.DB = url.Addr, url.DB
		if opts.Password == "" {
			opts.Username, opts.Password = url.Username, url.Password
		}
		if opts.TLSConfig == nil && url.TLSConfig != nil {
			opts.TLSConfig = new(tls.Config)
		}
	}
	return opts
}

// redisAuthFile returns nil if there is no such file. The file is read for each connection.
// Otherwise a rotated password would leave every instance limiting alone until its restart.
func (e *environment) redisAuthFile() func(context.Context) (user, password string, err error) {
	path := e.text("REDIS_AUTH_FILE", "")
	if path == "" {
		return nil
	}
	read := func(context.Context) (user, password string, err error) {
		auth, err := os.ReadFile(path)
		if err != nil {
			return "", "", fmt.Errorf("REDIS_AUTH_FILE: %w", err)
		}
		user, password = userAndPassword(strings.TrimSpace(string(auth)))
		return user, password, nil
	}
	if _, _, err := read(context.Background()); err != nil {
		e.fail("%w", err)
	}
	return read
}

func userAndPassword(auth string) (user, password string) {
	if user, password, both := strings.Cut(auth, ":"); both {
		return user, password
	}
	return "", auth
}
