package store

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/ratelimiter/ratelimiter/cmd/internal/cli"
	"github.com/ratelimiter/ratelimiter/storage/postgres"
)

var errPostgresURL = cli.Usage(errors.New("the Postgres URL is not valid; check its options and the files that they name, percent-encode its password, " +
	"and write it like postgres://[user[:password]@]host[:port]/database[?sslmode=verify-full][&table=NAME]"))

// openPostgres takes what follows the URL's scheme. It fails if the storage can never
// work, but not if the server is down.
func openPostgres(ctx context.Context, rest string) (Store, error) {
	const timeout = time.Second // with a server that is silent, at the start and at the end

	// Part of a password that is not encoded would pass for the host or database, which errors do quote.
	if end := strings.IndexAny(rest, "/?#"); end >= 0 && strings.Contains(rest[end:], "@") {
		return Store{}, errPostgresURL
	}
	if credentials, _, _ := strings.Cut(rest, "/"); strings.Count(credentials, "@") > 1 {
		return Store{}, errPostgresURL
	}
	config, err := pgxpool.ParseConfig("postgres://" + rest)
	if err != nil {
		return Store{}, errPostgresURL
	}
	opts := postgres.Options{Table: config.ConnConfig.RuntimeParams["table"], Lazy: true}
	delete(config.ConnConfig.RuntimeParams, "table")
	if config.ConnConfig.ConnectTimeout == 0 { // or else lost dials would fill the pool for two minutes
		config.ConnConfig.ConnectTimeout = 5 * time.Second
	}
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
	if err != nil {
		return Store{}, errPostgresURL
	}
	closePool := func() error {
		closed := make(chan struct{})
		go func() {
			pool.Close()
			close(closed)
		}()
		select {
		case <-closed:
			return nil
		case <-time.After(timeout):
			return errors.New("the Postgres server does not answer, so its connections were not closed")
		}
	}

	lazy, err := postgres.New(ctx, pool, opts)
	if err != nil {
		return Store{}, errors.Join(cli.Usage(err), closePool())
	}
	checking, stop := context.WithTimeout(ctx, timeout)
	defer stop()
	if _, err := postgres.New(checking, pool, postgres.Options{Table: opts.Table}); errors.Is(err, errors.ErrUnsupported) {
		return Store{}, errors.Join(err, closePool())
	}
	return Store{Storage: lazy, Kind: "postgres", Close: closePool}, nil
}
