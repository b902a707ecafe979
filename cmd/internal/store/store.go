// Package store opens a storage by its name or URL, for the commands.
package store

import (
	"context"
	"errors"
	"strings"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/cmd/internal/cli"
	"github.com/ratelimiter/ratelimiter/storage/file"
	"github.com/ratelimiter/ratelimiter/storage/memory"
	"github.com/ratelimiter/ratelimiter/storage/ristretto"
)

// Forms are those that [Open] takes.
const Forms = `  file:PATH
  memory
  ristretto
  redis://[[user]:password@]host:port[/db]            (rediss:// for TLS, and so below)
  redis+cluster://[[user]:password@]host:port[?addr=host:port]
  redis+sentinel://host:port[/db]?master_name=NAME[&addr=host:port][&password=PASSWORD]
  redis+unix://[[user]:password@]/path/to/socket[?db=0]
  memcached://host:port[,host:port]                   (or /path/to/socket)
  postgres://[user[:password]@]host[:port]/database[?sslmode=verify-full][&table=NAME]`

// A Store is an open storage.
type Store struct {
	Storage ratelimiter.Storage
	Kind    string
	Stats   func() memory.Stats // nil unless it is in this process
	Close   func() error

	Path    string      // of a file
	Unsaved func() bool // nil unless usage is meant to reach a file
}

// Options are for the storages that have a use for them.
type Options struct {
	MaxKeys int
	TLS     TLSFiles
}

var errUnknownStorage = cli.Usage(errors.New("unknown storage; use one of\n" + Forms))

// Open never quotes the URL in an error, since it may hold a password.
func Open(ctx context.Context, url string, opts Options) (Store, error) {
	scheme, rest, isURL := strings.Cut(url, "://")
	switch kind := strings.ToLower(scheme); {
	case opts.TLS != TLSFiles{} && (!isURL || !strings.HasPrefix(kind, "rediss")):
		return Store{}, cli.Usage(errors.New("certificate files need a storage with TLS, such as rediss://host:port"))

	case strings.HasPrefix(url, "file:"):
		return File(strings.TrimPrefix(url[len("file:"):], "//"), opts.MaxKeys)

	case !isURL && kind == "memory":
		m := memory.New(memory.Options{MaxKeys: opts.MaxKeys})
		return Store{Storage: m, Kind: kind, Stats: m.Stats, Close: func() error { return nil }}, nil

	case !isURL && kind == "ristretto":
		r, err := ristretto.New(ristretto.Options{MaxKeys: opts.MaxKeys})
		if err != nil {
			return Store{}, err
		}
		return Store{Storage: r, Kind: kind, Stats: r.Stats, Close: r.Close}, nil

	case isURL && (strings.HasPrefix(kind, "redis") || kind == "unix"):
		client, err := redisClient(kind, rest, opts.TLS)
		if err != nil {
			return Store{}, err
		}
		return Redis(client), nil

	case isURL && kind == "memcached":
		return Memcached(strings.Split(strings.TrimSuffix(rest, "/"), ","), nil)

	case isURL && (kind == "postgres" || kind == "postgresql"):
		return openPostgres(ctx, rest)
	}
	return Store{}, errUnknownStorage
}

// File opens a file storage.
func File(path string, maxKeys int) (Store, error) {
	if path == "" {
		return Store{}, cli.Usage(errors.New("a file storage needs a path, such as file:/var/lib/ratelimiter/usage.db"))
	}
	f, err := file.Open(path, file.Options{MaxKeys: maxKeys})
	if err != nil {
		return Store{}, err
	}
	unsaved := func() bool { return ratelimiter.CheckStorage(context.Background(), f) != nil }
	return Store{Storage: f, Kind: "file", Stats: f.Stats, Close: f.Close, Path: path, Unsaved: unsaved}, nil
}
