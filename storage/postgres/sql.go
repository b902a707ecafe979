package postgres

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/ratelimiter/ratelimiter/storage"
)

// longestName is where the server would cut a name short, so that two could become one.
const longestName = 63

func quoteTable(name string) (string, error) {
	parts := strings.Split(name, ".")
	if len(parts) > 2 || slices.ContainsFunc(parts, func(p string) bool { return p == "" || len(p) > longestName || strings.Contains(p, "\x00") }) {
		return "", fmt.Errorf("postgres: Options.Table must be a name or schema.name, each of 1 to %d bytes, got %q", longestName, name)
	}
	return pgx.Identifier(parts).Sanitize(), nil
}

// statements are the SQL for one table.
type statements struct{ table, create, lock, read, write, delete, load, findLocked, sweep, sweepSample string }

func statementsFor(table string) statements {
	on := func(sql string) string { return strings.ReplaceAll(sql, "{table}", table) }
	return statements{
		table: table,

		// With no index on expires and room in each page, an update touches no index.
		create: on(`CREATE TABLE IF NOT EXISTS {table} (key text COLLATE "C" PRIMARY KEY, value bytea NOT NULL, expires timestamptz NOT NULL) WITH (fillfactor = 70)`),

		// This goes through the keys in order. It locks a row that exists without writing
		// it, and inserts an expired one if there is none.
		lock: on(`INSERT INTO {table} (key, value, expires) SELECT unnest($1::text[]), '', '-infinity'
			ON CONFLICT (key) DO UPDATE SET value = '' WHERE false`),

		// The COALESCEs fail on a column of another type, whose bytes would be misread.
		read: on(`SELECT key, COALESCE(value, ''::bytea), COALESCE(expires, 'infinity'::timestamptz) FROM {table} WHERE key = ANY($1::text[])`),

		// Every row exists, but an upsert is planned sooner than an UPDATE with a join.
		write: on(`INSERT INTO {table} (key, value, expires) SELECT unnest($1::text[]), unnest($2::bytea[]), unnest($3::timestamptz[])
			ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires = excluded.expires`),

		delete: on(`DELETE FROM {table} WHERE key = ANY($1::text[])`),
		load:   on(`SELECT value FROM {table} WHERE key = $1::text AND expires > clock_timestamp()`),

		// This returns the keys that have a row, and whether that can be locked.
		findLocked: on(`SELECT key, key = ANY(ARRAY(SELECT key FROM {table} WHERE key = ANY($1::text[]) FOR UPDATE SKIP LOCKED))
			FROM {table} WHERE key = ANY($1::text[])`),

		// This reads about 32 pages of 8 KB.
		sweepSample: on(`DELETE FROM {table} WHERE key = ANY(ARRAY(
			SELECT key FROM {table} TABLESAMPLE SYSTEM (least(100, 100.0 * 32 * 8192 / (1 + pg_relation_size($1::text::regclass))))
			WHERE expires <= now() FOR UPDATE SKIP LOCKED))`),

		// This returns the last key of its step, or no row at the end of the table.
		// The names have a dot, so they cannot hide the table's.
		sweep: on(`WITH "sweep.step" AS (
				SELECT key, expires FROM {table} WHERE key > $1::text ORDER BY key LIMIT 1000
			), "sweep.deleted" AS (
				DELETE FROM {table} WHERE key = ANY(ARRAY(
					SELECT key FROM {table}
					WHERE key = ANY(ARRAY(SELECT key FROM "sweep.step" WHERE expires <= now())) AND expires <= now()
					FOR UPDATE SKIP LOCKED))
			)
			SELECT max(key) FROM "sweep.step" HAVING count(*) = 1000`),
	}
}

// lockCreation is needed since IF NOT EXISTS does not see a table that is being created.
// The number is "ratelimi" in ASCII.
const lockCreation = `SELECT pg_advisory_xact_lock(8241996772024085865)`

const (
	// Under a stricter isolation, waiting for a row would end in an error.
	begin = `BEGIN ISOLATION LEVEL READ COMMITTED`

	// These end with the transaction. The first timeout frees the rows of a client that is frozen or cut off,
	// and the second those of one that is itself waiting. The planner would scan a small table for each batch,
	// and would plan a prepared statement again each time that it has only a few keys.
	configure = `SELECT set_config('idle_in_transaction_session_timeout', '2s', true),
		set_config('lock_timeout', $1::text, true), set_config('enable_seqscan', 'off', true),
		set_config('plan_cache_mode', 'force_generic_plan', true)`

	readClockAndProcess = `SELECT clock_timestamp(), pg_backend_pid()`
	commit              = `COMMIT`
)

func (b *batch) queueConfigure(lockTimeout time.Duration) {
	milliseconds := max(cmp.Or(lockTimeout, 5*time.Second).Milliseconds(), 1)
	b.queue(configure, strconv.AppendInt(nil, milliseconds, 10))
}

// queueSweep has the commit wait for neither the disk nor a standby, which may be gone.
// It does no harm if a crash brings expired rows back.
func (b *batch) queueSweep(sql, param string) {
	b.queue(`SET LOCAL synchronous_commit = off`)
	b.queue(sql, []byte(param))
}

// queueLockAndRead reads in statements of their own, since one sees only what was
// committed before it began.
func (s *statements) queueLockAndRead(b *batch, keys []string) {
	array := encodeKeys(keys)
	b.queue(s.lock, array)
	b.queue(s.read, array)
	b.queue(readClockAndProcess)
}

func (s *statements) queueWrite(b *batch, writes []storage.Write, now time.Time) {
	keys, values, expiries := newArray(pgtype.TextOID, len(writes)), newArray(pgtype.ByteaOID, len(writes)), newArray(pgtype.TimestamptzOID, len(writes))
	for _, w := range writes {
		keys, values, expiries = appendElement(keys, w.Key), appendElement(values, w.Value), appendExpiry(expiries, now, w.TTL)
	}
	b.queue(s.write, keys, values, expiries)
}

func (s *statements) queueDelete(b *batch, keys []string) {
	b.queue(s.delete, encodeKeys(keys))
}
