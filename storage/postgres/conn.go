package postgres

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/ratelimiter/ratelimiter/internal/core/shared"
)

// The server's error codes.
const (
	featureNotSupported   = "0A000"
	protocolViolation     = "08P01"
	lockNotAvailable      = "55P03"
	uniqueViolation       = "23505"
	readOnlyTransaction   = "25006"
	idleInTransaction     = "25P03"
	undefinedStatement    = "26000"
	invalidAuthorization  = "28000"
	invalidPassword       = "28P01"
	undefinedDatabase     = "3D000"
	undefinedSchema       = "3F000"
	insufficientPrivilege = "42501"
	duplicateObject       = "42710"
	undefinedTable        = "42P01"
	duplicateTable        = "42P07"
)

func codeOf(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	return ""
}

// transact runs some statements as a transaction of one round trip, and returns the rows of the last.
func (s *Storage) transact(ctx context.Context, queueAll func(*batch)) (rows [][][]byte, err error) {
	err = s.withConn(ctx, func(conn *pgconn.PgConn) (mayRepeat bool, err error) {
		rows, err = transactOn(ctx, conn, queueAll)
		return false, err
	})
	return rows, err
}

func transactOn(ctx context.Context, conn *pgconn.PgConn, queueAll func(*batch)) (rows [][][]byte, err error) {
	var b batch
	b.queue(begin)
	b.queueConfigure(shared.LockTimeout(ctx))
	queueAll(&b)
	b.queue(commit)
	results, err := conn.ExecBatch(ctx, &b.Batch).ReadAll()
	if err != nil {
		return nil, err
	}
	return results[len(results)-2].Rows, nil
}

// A job uses a connection, and may leave a transaction open for rolling back. If it
// fails, mayRepeat says that it has certainly committed nothing.
type job func(*pgconn.PgConn) (mayRepeat bool, err error)

// withConn runs a job, and again if what made it fail has been mended and nothing was committed.
func (s *Storage) withConn(ctx context.Context, j job) error {
	var created, paused bool
	for deadConns := int32(0); ; {
		connDied, err := s.attempt(ctx, j)
		switch code := codeOf(err); {
		case err == nil:
			s.hasServed.Store(true)
			return nil
		case errors.Is(err, errUnprepared): // which a connection says only once
		case code == undefinedTable && !created:
			if err := s.createTable(ctx); err != nil {
				return err
			}
			created = true
		case code == idleInTransaction && !paused: // it was this process that was slow
			paused = true
		case connDied && ctx.Err() == nil && deadConns < s.pool.Stat().MaxConns(): // after a restart, all are dead
			deadConns++
		default:
			return s.explain(err)
		}
	}
}

// attempt reports connDied only if the job may be repeated.
func (s *Storage) attempt(ctx context.Context, j job) (connDied bool, err error) {
	pooled, err := s.pool.Acquire(ctx)
	if err != nil {
		return false, closedIfSo(err)
	}
	conn := pooled.Conn().PgConn()
	defer func() {
		if conn.IsClosed() { // the pool would keep its place until the server had seen it close
			dead := pooled.Hijack()
			if beforeClose := s.pool.Config().BeforeClose; beforeClose != nil {
				go beforeClose(dead) // as the pool would
			}
		} else {
			pooled.Release() // which closes a connection that is still in a transaction
		}
	}()
	mayRepeat, err := j(conn)
	if ctx.Err() != nil && conn.IsClosed() { // the server is silent, and each idle connection would cost a timeout
		s.pool.Reset()
	}
	switch {
	case conn.IsClosed():
		return mayRepeat, err
	case codeOf(err) == readOnlyTransaction: // after a failover, only a new connection finds the primary
		_ = conn.Close(ctx)
	case conn.TxStatus() != 'I':
		_ = conn.Exec(ctx, "ROLLBACK").Close()
	}
	return false, err
}

func (s *Storage) createTable(ctx context.Context) error {
	_, err := s.attempt(ctx, func(conn *pgconn.PgConn) (mayRepeat bool, err error) {
		_, err = transactOn(ctx, conn, func(b *batch) {
			b.queue(lockCreation)
			b.queue(s.sql.create)
		})
		return false, err
	})
	switch codeOf(err) {
	case uniqueViolation, duplicateTable, duplicateObject: // a migration, which takes no lock, came first
		return nil
	case insufficientPrivilege, undefinedSchema:
		return fmt.Errorf("postgres: %w: table %s is missing and cannot be created: %w; grant CREATE on its schema, which must exist, or run: %s",
			errors.ErrUnsupported, s.sql.table, err, s.sql.create)
	}
	return s.explain(err)
}

// PgBouncer has one code for all its errors, also for those that say that its server is down.
var poolerMisconfigured = regexp.MustCompile(`(?i)auth\w* failed|no such (database|user)|not allowed|bouncer config error|unsupported startup parameter|login rejected|SSL required`)

// explain marks the errors that no waiting will mend, and adds the remedy. The text of a
// server's error leaves out its detail, which is where it would quote a row.
func (s *Storage) explain(err error) error {
	var remedy string
	switch code := codeOf(err); {
	case err == nil:
		return nil
	case code == protocolViolation && strings.Contains(err.Error(), "statement pooling"): // which does serve a transaction of one round trip
		remedy = "run the pooler in transaction or session mode"
	case s.hasServed.Load() && (code == protocolViolation || errors.As(err, new(*pgconn.ConnectError))):
		return fmt.Errorf("postgres: %w", err) // an outage, so that a password can be changed
	case code == protocolViolation && poolerMisconfigured.MatchString(err.Error()):
		remedy = "correct the user's name, password and database, and see that the pooler accepts the connection's options"
	case code == invalidAuthorization, code == invalidPassword:
		remedy = "correct the user's name and password, and see that pg_hba.conf lets that user in"
	case code == undefinedDatabase:
		remedy = "create the database, or connect to another"
	case code == insufficientPrivilege:
		remedy = "the user needs CONNECT on the database, USAGE on the schema, and SELECT, INSERT, UPDATE and DELETE on " + s.sql.table
	case strings.HasPrefix(code, "42"), strings.HasPrefix(code, "23"), strings.HasPrefix(code, "22"), code == featureNotSupported:
		if errors.As(err, new(*pgconn.ConnectError)) { // pgx hands the server any option that it does not know
			remedy = "correct the connection's options"
		} else { // the statements do not fit the table's columns, constraints, types or kind
			remedy = "name another table in Options.Table, or make this one as by: " + s.sql.create
		}
	default:
		return fmt.Errorf("postgres: %w", err)
	}
	return fmt.Errorf("postgres: %w: %w; %s", errors.ErrUnsupported, err, remedy)
}
