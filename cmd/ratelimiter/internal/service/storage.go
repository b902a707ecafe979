package service

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/storage/memcached"
	"github.com/ratelimiter/ratelimiter/storage/memory"
	"github.com/ratelimiter/ratelimiter/storage/redisstore"
	"github.com/ratelimiter/ratelimiter/storage/ristretto"
)

const storageForms = `  memory
  ristretto
  redis://[[user]:password@]host:port[/db]            (rediss:// for TLS)
  redis+cluster://[[user]:password@]host:port[?addr=host:port]
  memcached://host:port[,host:port]`

// go-redis would log each failed dial in its own format. Its errors reach our log as storage errors.
func init() { logging.Disable() }

// A store is an open storage.
type store struct {
	ratelimiter.Storage
	kind  string
	stats func() memory.Stats // nil unless it is in this process
	close func() error
}

// openStore never quotes the URL in an error, since it may hold a password.
func openStore(url string, maxKeys int) (store, error) {
	scheme, rest, isURL := strings.Cut(url, "://")
	s := store{kind: strings.ToLower(scheme), close: func() error { return nil }}
	switch {
	case !isURL && s.kind == "memory":
		m := memory.New(memory.Options{MaxKeys: maxKeys})
		s.Storage, s.stats = m, m.Stats

	case !isURL && s.kind == "ristretto":
		r, err := ristretto.New(ristretto.Options{MaxKeys: maxKeys})
		if err != nil {
			return s, err
		}
		s.Storage, s.stats, s.close = r, r.Stats, r.Close

	case isURL && (s.kind == "redis" || s.kind == "rediss"):
		opts, err := redis.ParseURL(url)
		if err != nil {
			return s, errRedisURL
		}
		client := redis.NewClient(opts)
		s.Storage, s.close = redisstore.New(client, redisstore.Options{}), client.Close

	case isURL && (s.kind == "redis+cluster" || s.kind == "rediss+cluster"):
		opts, err := redis.ParseClusterURL(strings.TrimSuffix(s.kind, "+cluster") + "://" + rest)
		if err != nil {
			return s, errRedisURL
		}
		client := redis.NewClusterClient(opts)
		s.Storage, s.close = redisstore.New(client, redisstore.Options{}), client.Close

	case isURL && s.kind == "memcached":
		client, err := memcachedClient(rest)
		if err != nil {
			return s, err
		}
		s.Storage, s.close = memcached.New(client, memcached.Options{}), client.Close

	default:
		return s, misuse{errors.New("unknown storage; use one of\n" + storageForms)}
	}
	return s, nil
}

var errRedisURL = misuse{errors.New("the Redis URL is not valid; check its options, percent-encode its password, and write it like one of\n" + storageForms)}

func memcachedClient(hosts string) (*memcache.Client, error) {
	servers := strings.Split(strings.TrimSuffix(hosts, "/"), ",")
	for i, server := range servers {
		if server == "" || strings.ContainsAny(server, "@/?") {
			return nil, misuse{errors.New("a memcached URL takes no password, path or options; write it like memcached://host:port[,host:port]")}
		}
		if _, _, err := net.SplitHostPort(server); err != nil {
			servers[i] += ":11211"
		}
	}
	var list memcache.ServerList
	if err := list.SetServers(servers...); err != nil {
		return nil, fmt.Errorf("memcached: %w", err)
	}
	client := memcache.NewFromSelector(&list)
	client.MaxIdleConns = 128 // as many as the storage has under way at once
	return client, nil
}

// probe tells of a wrong address or password now, and not at the first request.
// The service starts anyway: riding out an outage is the failure policy's job.
func (s store) probe(ctx context.Context, log *slog.Logger) {
	if _, err := s.Load(ctx, "ratelimiter-probe"); err != nil && ctx.Err() == nil {
		log.Warn("the storage does not answer; onFailure decides until it does", "storage", s.kind, "error", err)
	}
}
