package storages

import (
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/bench/measure"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
	"github.com/ratelimiter/ratelimiter/storage/postgres"
)

// upsert is the least that a limiter on Postgres could do: count, in one statement, which pgx prepares.
func upsert(pool *pgxpool.Pool) decider {
	return func(key string) error {
		var count int64
		err := pool.QueryRow(ctx, `INSERT INTO counters VALUES ($1, 1, now() + interval '1 hour')
			ON CONFLICT (key) DO UPDATE SET count = counters.count + 1 RETURNING count`, key).Scan(&count)
		return verdict(count <= limit, err)
	}
}

// startPostgres returns our storage on a default pool, and a way to other pools. Every commit waits for the disk.
func startPostgres(servers *measure.Servers) (_ *postgres.Storage, connect func(options string) *pgxpool.Pool) {
	url := testserver.PostgresURL(testserver.Postgres(servers, "-c", "fsync=on", "-c", "max_connections=200").Addr)
	connect = func(options string) *pgxpool.Pool {
		pool := measure.Must(pgxpool.New(ctx, url+options))
		servers.Cleanup(pool.Close)
		return pool
	}
	pool := connect("")
	measure.Must(pool.Exec(ctx, `CREATE TABLE counters (key text COLLATE "C" PRIMARY KEY, count bigint NOT NULL, expires timestamptz NOT NULL) WITH (fillfactor = 70)`))
	return measure.Must(postgres.New(ctx, pool, postgres.Options{})), connect
}

// Postgres compares the limiter with single upserts on pools of several sizes. The ratio is to the best of them.
func Postgres() []measure.Table {
	var servers measure.Servers
	defer servers.Close()
	s, connect := startPostgres(&servers)
	sizes := []string{"1", "4", "16", "64"}
	loops := map[string]decider{}
	for _, size := range sizes {
		loops[size] = upsert(connect("&pool_max_conns=" + size))
	}

	table := measure.Table{Title: "Postgres, decisions a second", Better: measure.Higher}
	for _, l := range loads {
		if l.keys > manyKeys.keys { // a run is too short to come back to so many
			continue
		}
		contenders := []measure.Contender{l.rate("ratelimiter", taker(limiterOn(s, algorithms.TokenBucket{})))}
		for _, size := range sizes {
			contenders = append(contenders, l.rate("upserts, pool of "+size, loops[size]))
		}
		table.Rows = append(table.Rows, measure.Compare(l.name, contenders...))
	}
	return []measure.Table{table}
}
