package service

import (
	"context"
	"errors"
	"hash/crc32"
	"log/slog"
	"net"
	"strings"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9/logging"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/backend"
	"github.com/ratelimiter/ratelimiter/storage/file"
	"github.com/ratelimiter/ratelimiter/storage/memcached"
	"github.com/ratelimiter/ratelimiter/storage/memory"
	"github.com/ratelimiter/ratelimiter/storage/redisstore"
	"github.com/ratelimiter/ratelimiter/storage/ristretto"
)

const storageForms = `  file:PATH
  memory
  ristretto
  redis://[[user]:password@]host:port[/db]            (rediss:// for TLS, and so below)
  redis+cluster://[[user]:password@]host:port[?addr=host:port]
  redis+sentinel://host:port[/db]?master_name=NAME[&addr=host:port][&password=PASSWORD]
  redis+unix://[[user]:password@]/path/to/socket[?db=0]
  memcached://host:port[,host:port]                   (or /path/to/socket)`

// go-redis would log each failed dial in its own format. Its errors reach our log as storage errors.
func init() { logging.Disable() }

// A store is an open storage.
type store struct {
	ratelimiter.Storage
	kind  string
	stats func() memory.Stats // nil unless it is in this process
	close func() error

	path    string      // of a file
	unsaved func() bool // nil unless usage is meant to reach a file
}

// openStore never quotes the URL in an error, since it may hold a password.
func openStore(url string, maxKeys int, files tlsFiles) (store, error) {
	scheme, rest, isURL := strings.Cut(url, "://")
	s := store{kind: strings.ToLower(scheme), close: func() error { return nil }}
	switch isRedis := isURL && (strings.HasPrefix(s.kind, "redis") || s.kind == "unix"); {
	case files != tlsFiles{} && (!isURL || !strings.HasPrefix(s.kind, "rediss")):
		return s, misuse{errors.New("-storage-ca, -storage-cert and -storage-key need a storage with TLS, such as rediss://host:port")}

	case strings.HasPrefix(url, "file:"):
		return openFile(strings.TrimPrefix(url[len("file:"):], "//"), maxKeys)

	case !isURL && s.kind == "memory":
		m := memory.New(memory.Options{MaxKeys: maxKeys})
		s.Storage, s.stats = m, m.Stats

	case !isURL && s.kind == "ristretto":
		r, err := ristretto.New(ristretto.Options{MaxKeys: maxKeys})
		if err != nil {
			return s, err
		}
		s.Storage, s.stats, s.close = r, r.Stats, r.Close

	case isRedis:
		client, err := redisClient(s.kind, rest, files)
		if err != nil {
			return s, err
		}
		s.Storage, s.close = redisstore.New(client, redisstore.Options{}), client.Close

	case isURL && s.kind == "memcached":
		client, err := memcachedClient(rest)
		if err != nil {
			return s, err
		}
		s.Storage, s.close = memcached.New(client, memcached.Options{}), client.Close

	default:
		return s, errUnknownStorage
	}
	return s, nil
}

func openFile(path string, maxKeys int) (store, error) {
	if path == "" {
		return store{}, misuse{errors.New("a file storage needs a path, such as file:/var/lib/ratelimiter/usage.db")}
	}
	f, err := file.Open(path, file.Options{MaxKeys: maxKeys})
	if err != nil {
		return store{}, err
	}
	unsaved := func() bool { return backend.Check(context.Background(), f) != nil }
	return store{Storage: f, kind: "file", stats: f.Stats, close: f.Close, path: path, unsaved: unsaved}, nil
}

var errUnknownStorage = misuse{errors.New("unknown storage; use one of\n" + storageForms)}

func memcachedClient(hosts string) (*memcache.Client, error) {
	var servers serverNames
	for server := range strings.SplitSeq(strings.TrimSuffix(hosts, "/"), ",") {
		if strings.HasPrefix(server, "/") {
			servers = append(servers, &net.UnixAddr{Net: "unix", Name: server})
			continue
		}
		if server == "" || strings.ContainsAny(server, "@/?") {
			return nil, misuse{errors.New("a memcached URL takes no password, path or options; write it like memcached://host:port[,host:port]")}
		}
		if _, _, err := net.SplitHostPort(server); err != nil {
			server += ":11211"
		}
		servers = append(servers, hostPort(server))
	}
	return memcache.NewFromSelector(servers), nil
}

// serverNames picks the same server for a key as memcache.ServerList. That resolves
// each name once, at the start; these are resolved by each dial.
type serverNames []net.Addr

func (s serverNames) PickServer(key string) (net.Addr, error) {
	return s[crc32.ChecksumIEEE([]byte(key))%uint32(len(s))], nil
}

func (s serverNames) Each(f func(net.Addr) error) error {
	for _, addr := range s {
		if err := f(addr); err != nil {
			return err
		}
	}
	return nil
}

type hostPort string

func (hostPort) Network() string  { return "tcp" }
func (h hostPort) String() string { return string(h) }

// check tells of a wrong address or password now, and not at the first request. The
// service starts anyway: riding out an outage is the failure policy's job. But it does
// not start on a storage that can never work.
func (s store) check(ctx context.Context, log *slog.Logger) error {
	const patience = time.Second // an answer that takes longer is logged when it comes
	checked := make(chan error)
	waiting, stop := context.WithTimeout(ctx, patience)
	defer stop()
	go func() {
		err := backend.Check(ctx, s.Storage)
		if errors.Is(err, errors.ErrUnsupported) {
			select {
			case checked <- err:
			case <-waiting.Done():
				log.Error("the storage cannot work; requests get 503 until that is mended", "storage", s.kind, "error", err)
			}
		} else if err != nil && ctx.Err() == nil {
			log.Warn("the storage does not answer; onFailure decides until it does", "storage", s.kind, "error", err)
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
