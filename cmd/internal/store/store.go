// Package store opens a storage by its name or URL, for the commands.
package store

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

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

// Check reports a wrong address or password now, and not at the first request. A
// service starts anyway: riding out an outage is the failure policy's job. But it does
// not start on a storage that can never work.
func (s Store) Check(ctx context.Context, log *slog.Logger) error {
	const timeout = time.Second // an answer that takes longer is logged when it comes
	checked := make(chan error)
	waiting, stop := context.WithTimeout(ctx, timeout)
	defer stop()
	go func() {
		err := ratelimiter.CheckStorage(ctx, s.Storage)
		if errors.Is(err, errors.ErrUnsupported) {
			select {
			case checked <- err:
			case <-waiting.Done():
				log.Error("the storage cannot work; no request gets a decision until that is fixed", "storage", s.Kind, "error", err)
			}
		} else if err != nil && ctx.Err() == nil {
			log.Warn("the storage does not answer; this process decides alone until it does", "storage", s.Kind, "error", err)
		}
		close(checked)
	}()
	select {
	case err := <-checked:
		return err
	case <-waiting.Done():
		return nil
	}
}

// Trouble hears of a service's storage errors.
type Trouble struct {
	log         *slog.Logger
	everySecond rate.Sometimes
	lostUsage   atomic.Bool
}

// NewTrouble returns a Trouble that has met none yet.
func NewTrouble(log *slog.Logger) *Trouble {
	return &Trouble{log: log, everySecond: rate.Sometimes{Interval: time.Second}}
}

// OnError is for the limiters' options. It logs one error a second at most, and every loss at a Close.
func (t *Trouble) OnError(err error) {
	if errors.Is(err, ratelimiter.ErrUnwritten) {
		t.lostUsage.Store(true)
		t.log.Error("usage could not be written, and is lost", "error", err)
		return
	}
	t.everySecond.Do(func() { t.log.Error("storage trouble", "error", err) })
}

// Lost is for when the limiters have been closed. It fails if one could not write all its usage.
func (t *Trouble) Lost() error {
	if t.lostUsage.Load() {
		return errors.New("some usage was not written, because the storage is down")
	}
	return nil
}
