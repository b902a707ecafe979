package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/ratelimiter/ratelimiter/internal/core/shared"
	"github.com/ratelimiter/ratelimiter/storage"
)

var errKeyOrder = errors.New("postgres: the keys of an Update must be sorted and distinct")

// Update implements [storage.Updater]. The server ends a transaction whose client is
// silent for two seconds, so change must be quicker than that.
func (s *Storage) Update(ctx context.Context, keys []string, change func(now time.Time, values [][]byte) ([]storage.Write, error)) error {
	for i := 1; i < len(keys); i++ {
		if keys[i-1] >= keys[i] { // in any other order, two transactions could deadlock
			return errKeyOrder
		}
	}
	s.sweepSample(ctx)
	var changeErr error // goes back as it is, whatever it is made of
	err := s.withConn(ctx, func(conn *pgconn.PgConn) (mayRepeat bool, err error) {
		var read batch
		session := s.sql.sessionOf(conn)
		read.queue(begin) // before any other statement
		session.prepareIfDue(&read, s.sql.lock, s.sql.read, s.sql.write, s.sql.delete, configure, readClockAndProcess)
		read.queueConfigure(shared.LockTimeout(ctx))
		s.sql.queueLockAndRead(&read, keys)
		results, err := conn.ExecBatch(ctx, &read.Batch).ReadAll()
		if err != nil {
			return true, session.unprepareIfUseless(err)
		}
		session.noteProcess(conn, results[len(results)-1].Rows[0][1])
		now, values, err := parseRead(results, keys)
		if err != nil {
			return false, err
		}
		live := make([]bool, len(keys)) // noted now, since values is change's
		for i := range values {
			live[i] = len(values[i]) > 0
		}
		var writes []storage.Write
		if writes, changeErr = change(now, values); changeErr != nil || len(writes) == 0 {
			return false, nil // the rollback spares the server a flush
		}
		write := batch{prepared: session.prepared}
		if err := s.sql.queueCommit(&write, keys, live, writes, now); err != nil {
			return false, err
		}
		return false, conn.ExecBatch(ctx, &write.Batch).Close()
	})
	switch {
	case codeOf(err) == lockNotAvailable && shared.LockTimeout(ctx) != 0:
		shared.Heard(ctx)
		return s.findLocked(ctx, keys)
	case err != nil:
		return err
	}
	return changeErr
}

// findLocked returns a shared.LockedError, so that the limiter can go on with the other keys. A row
// that is being inserted cannot be seen. So if no other is locked, it names all the keys without one.
func (s *Storage) findLocked(ctx context.Context, keys []string) error {
	rows, err := s.transact(ctx, func(b *batch) { b.queue(s.sql.findLocked, encodeKeys(keys)) })
	if err != nil {
		return err
	}
	locked, hasRow := new(shared.LockedError), map[string]bool{}
	for _, row := range rows {
		hasRow[string(row[0])] = true
		if isFree := row[1][0] == 1; !isFree {
			locked.Keys = append(locked.Keys, string(row[0]))
		}
	}
	if locked.Keys == nil {
		locked.Keys = slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return hasRow[key] })
	}
	return locked
}

// parseRead takes the results of a batch that ends with queueLockAndRead.
func parseRead(results []*pgconn.Result, keys []string) (now time.Time, values [][]byte, err error) {
	rows, clock := results[len(results)-2].Rows, results[len(results)-1].Rows[0][0]
	if len(rows) != len(keys) {
		return now, nil, fmt.Errorf("%w: a trigger or a row security policy hides rows of the table; remove it", errors.ErrUnsupported)
	}
	micros, values := decodeTimestamp(clock), make([][]byte, len(keys))
	for _, row := range rows {
		i, found := slices.BinarySearch(keys, string(row[0]))
		if !found {
			return now, nil, fmt.Errorf(`%w: the table's keys do not compare bytewise; give them the type text COLLATE "C"`, errors.ErrUnsupported)
		}
		if decodeTimestamp(row[2]) > micros {
			values[i] = row[1]
		}
	}
	return time.UnixMicro(micros + epochMicros), values, nil
}

// queueCommit also deletes the rows that are left without a value, such as those made only to be locked.
func (s *statements) queueCommit(b *batch, keys []string, live []bool, writes []storage.Write, now time.Time) error {
	stored := make([]storage.Write, 0, len(writes))
	for _, w := range writes {
		i, found := slices.BinarySearch(keys, w.Key)
		if !found {
			return errors.New("an Update can write only the keys that it has locked")
		}
		live[i] = len(w.Value) > 0
		if live[i] {
			stored = append(stored, w)
		}
	}
	var dead []string
	for i, key := range keys {
		if !live[i] {
			dead = append(dead, key)
		}
	}
	if len(stored) > 0 {
		s.queueWrite(b, stored, now)
	}
	if len(dead) > 0 {
		s.queueDelete(b, dead)
	}
	b.queue(commit)
	return nil
}
