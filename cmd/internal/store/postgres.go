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
	const timeout = time.Second // with a server that is silent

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
	opts := postgres.Options{Table: config.ConnConfig.RuntimeParams["table"]}
	delete(config.ConnConfig.RuntimeParams, "table")
	config.MinConns, config.MinIdleConns = 0, 0 // the storage only copies this pool's configuration
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return Store{}, errPostgresURL
	}
	defer pool.Close()

	checking, stop := context.WithTimeout(ctx, timeout)
	defer stop()
	s, err := postgres.New(checking, pool, opts)
	if errors.Is(err, errors.ErrUnsupported) {
		return Store{}, err
	}
	if err != nil {
		opts.Lazy = true
		s, err = postgres.New(ctx, pool, opts)
	}
	if err != nil {
		return Store{}, cli.Usage(err)
	}
	return Store{Storage: s, Kind: "postgres", Close: s.Close}, nil
}
