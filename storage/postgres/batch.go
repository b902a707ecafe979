package postgres

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// A batch is statements that go in one round trip.
type batch struct {
	pgconn.Batch
	prepared map[string]string // the names of those that the connection has prepared, by their SQL
}

var allBinary = []int16{pgtype.BinaryFormatCode}

func (b *batch) queue(sql string, params ...[]byte) {
	if name, ok := b.prepared[sql]; ok {
		b.ExecPrepared(name, params, allBinary, allBinary)
	} else {
		b.ExecParams(sql, params, nil, allBinary, allBinary)
	}
}

// A session is what is known of a connection. Parsing and planning are half of the server's
// work, so a connection's second Update prepares the statements. Behind a pooler such as
// PgBouncer none does, since each transaction may get another session.
type session struct {
	direct   bool
	prepared map[string]string // nil until it has been tried
}

func (s *statements) sessionOf(conn *pgconn.PgConn) *session {
	key := s.lock // which names the table
	known, ok := conn.CustomData()[key].(*session)
	if !ok {
		known = new(session)
		conn.CustomData()[key] = known
	}
	return known
}

// noteProcess takes the ID of the server's process. A pooler makes up the one that it tells a client.
func (s *session) noteProcess(conn *pgconn.PgConn, id []byte) {
	s.direct = binary.BigEndian.Uint32(id) == conn.PID()
}

// prepareIfDue prepares in SQL, which can go in the batch and so costs no round trip.
func (s *session) prepareIfDue(b *batch, all ...string) {
	if s.direct && s.prepared == nil {
		s.prepared = map[string]string{}
		for _, sql := range all {
			s.prepared[sql] = fmt.Sprintf("ratelimiter_%x", rand.Uint64())
			b.queue("PREPARE " + s.prepared[sql] + " AS " + sql)
		}
	}
	b.prepared = s.prepared
}

// errUnprepared says that a connection's statements are gone, as after a DISCARD ALL, or no
// longer fit the table. It does without them from then on.
var errUnprepared = errors.New("the prepared statements are of no use")

func (s *session) unprepareIfUseless(err error) error {
	if code := codeOf(err); len(s.prepared) == 0 || code != undefinedStatement && code != featureNotSupported {
		return err
	}
	clear(s.prepared)
	return errUnprepared
}
