package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimiter/ratelimiter/cmd/internal/store"
)

type storageSettings struct {
	Backend      string        `env:"BACKEND_TYPE" envDefault:"redis"`
	KeyPrefix    string        `env:"CACHE_KEY_PREFIX"`
	Redis        redisSettings `envPrefix:"REDIS_"`
	Memcached    string        `env:"MEMCACHE_HOST_PORT"`
	MemcachedTLS clientTLS     `envPrefix:"MEMCACHE_"`
}

type redisSettings struct {
	URL          string `env:"URL"`
	Type         string `env:"TYPE" envDefault:"single"`
	SocketType   string `env:"SOCKET_TYPE" envDefault:"unix"`
	Auth         string `env:"AUTH"`
	AuthFile     string `env:"AUTH_FILE"`
	SentinelAuth string `env:"SENTINEL_AUTH"`
	TLS          clientTLS
}

// open takes one of the original's two backends, or else one of our storages by its name.
func (s storageSettings) open(ctx context.Context) (opened store.Store, err error) {
	switch strings.ToLower(s.Backend) {
	case "redis":
		client, err := s.Redis.client(ctx)
		if err != nil {
			return opened, err
		}
		return store.Redis(client), nil
	case "memcache", "memcached":
		servers := splitList(s.Memcached)
		if len(servers) == 0 {
			return opened, fmt.Errorf("BACKEND_TYPE=%s needs MEMCACHE_HOST_PORT, such as memcached:11211", s.Backend)
		}
		config, err := s.MemcachedTLS.config("MEMCACHE_")
		if err != nil {
			return opened, err
		}
		return store.Memcached(servers, config)
	}
	if opened, err = store.Open(ctx, s.Backend, store.Options{}); err != nil {
		err = fmt.Errorf("BACKEND_TYPE is not redis or memcache, nor a storage that opens: %w", err)
	}
	return opened, err
}

func (r redisSettings) client(ctx context.Context) (redis.UniversalClient, error) {
	opts, err := r.options(ctx)
	if err != nil {
		return nil, err
	}
	switch kind := strings.ToLower(r.Type); {
	case kind == "cluster":
		return redis.NewClusterClient(opts.Cluster()), nil
	case kind == "sentinel" && len(opts.Addrs) == 1:
		return nil, errors.New("for Sentinel, REDIS_URL is the master's name and then the sentinels, as in main,sentinel-0:26379,sentinel-1:26379")
	case kind == "sentinel":
		opts.MasterName, opts.Addrs = opts.Addrs[0], opts.Addrs[1:]
		return redis.NewFailoverClient(opts.Failover()), nil
	case kind != "single":
		return nil, fmt.Errorf("REDIS_TYPE must be single, cluster or sentinel, not %.60q", r.Type)
	case len(opts.Addrs) > 1:
		return nil, errors.New("REDIS_URL has several addresses; give one, or set REDIS_TYPE to cluster or sentinel")
	}
	single := opts.Simple()
	switch single.Network = strings.ToLower(r.SocketType); {
	case strings.Contains(single.Addr, ":"): // an address with a port needs no REDIS_SOCKET_TYPE
		single.Network = "tcp"
	case single.Network != "unix" && single.Network != "tcp":
		return nil, fmt.Errorf("REDIS_SOCKET_TYPE must be unix or tcp, not %.60q", r.SocketType)
	}
	return redis.NewClient(single), nil
}

// options has at least one address.
func (r redisSettings) options(ctx context.Context) (opts redis.UniversalOptions, err error) {
	if opts.TLSConfig, err = r.TLS.config("REDIS_"); err != nil {
		return opts, err
	}
	opts.Username, opts.Password = userAndPassword(r.Auth)
	opts.SentinelUsername, opts.SentinelPassword = userAndPassword(r.SentinelAuth)
	if opts.Addrs = splitList(r.URL); len(opts.Addrs) == 0 {
		opts.Addrs = []string{"/var/run/nutcracker/ratelimit.sock"}
	}
	for i, address := range opts.Addrs {
		if !strings.Contains(address, "://") {
			continue
		}
		// The original's client takes a URL as well. An error never quotes one, as it may hold a password.
		url, err := redis.ParseURL(address)
		if err != nil {
			return opts, errors.New("REDIS_URL is not valid; write it like redis:6379, and put the password in REDIS_AUTH")
		}
		opts.Addrs[i], opts.DB = url.Addr, url.DB
		if opts.Password == "" {
			opts.Username, opts.Password = url.Username, url.Password
		}
		if opts.TLSConfig == nil && url.TLSConfig != nil {
			opts.TLSConfig = new(tls.Config)
		}
	}
	if r.AuthFile != "" {
		opts.CredentialsProviderContext = r.readAuthFile
		_, _, err = r.readAuthFile(ctx)
	}
	return opts, err
}

// readAuthFile runs for each connection. Otherwise a rotated password would leave every instance
// limiting alone until its restart.
func (r redisSettings) readAuthFile(context.Context) (user, password string, err error) {
	auth, err := os.ReadFile(r.AuthFile)
	if err != nil {
		return "", "", fmt.Errorf("REDIS_AUTH_FILE: %w", err)
	}
	user, password = userAndPassword(strings.TrimSpace(string(auth)))
	return user, password, nil
}

func userAndPassword(auth string) (user, password string) {
	if user, password, both := strings.Cut(auth, ":"); both {
		return user, password
	}
	return "", auth
}

func splitList(list string) []string { return strings.Fields(strings.ReplaceAll(list, ",", " ")) }
