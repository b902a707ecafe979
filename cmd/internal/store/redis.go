package store

import (
	"errors"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/ratelimiter/ratelimiter/cmd/internal/cli"
	"github.com/ratelimiter/ratelimiter/storage/redisstore"
)

// go-redis would log each failed dial in its own format. Its errors reach our log as storage errors.
func init() { logging.Disable() }

// Redis takes over the client.
func Redis(client redis.UniversalClient) Store {
	return Store{Storage: redisstore.New(client, redisstore.Options{}), Kind: "redis", Close: client.Close}
}

var errRedisURL = cli.Usage(errors.New("the Redis URL is not valid; check its options, percent-encode its password, and write it like one of\n" + Forms))

// redisClient takes a URL in two parts, the first in lower case.
func redisClient(scheme, rest string, files TLSFiles) (redis.UniversalClient, error) {
	base, form, _ := strings.Cut(scheme, "+")
	if scheme == "redis+unix" || scheme == "unix" {
		base, form = "unix", ""
	} else if base != "redis" && base != "rediss" {
		return nil, errUnknownStorage
	}
	switch url := base + "://" + rest; form {
	case "":
		opts, err := redis.ParseURL(url)
		if err != nil {
			return nil, errRedisURL
		}
		if err := files.AddTo(opts.TLSConfig); err != nil {
			return nil, err
		}
		return redis.NewClient(opts), nil

	case "cluster":
		opts, err := redis.ParseClusterURL(url)
		if err != nil {
			return nil, errRedisURL
		}
		if err := files.AddTo(opts.TLSConfig); err != nil {
			return nil, err
		}
		return redis.NewClusterClient(opts), nil

	case "sentinel":
		opts, err := redis.ParseFailoverURL(url)
		if err != nil || opts.RouteByLatency || opts.RouteRandomly || opts.ReplicaOnly { // a limiter writes, so it needs the master
			return nil, errRedisURL
		}
		if opts.MasterName == "" {
			return nil, cli.Usage(errors.New("a Sentinel URL needs the master's name, as in redis+sentinel://host:26379?master_name=main"))
		}
		if opts.TLSConfig != nil {
			opts.TLSConfig.ServerName = "" // each sentinel and the master has its own
		}
		if err := files.AddTo(opts.TLSConfig); err != nil {
			return nil, err
		}
		return redis.NewFailoverClient(opts), nil
	}
	return nil, errUnknownStorage
}
