package postgres

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/puddle/v2"

	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/shared"
)

const (
	connections = 4
	idleTimeout = 10 * time.Second

	// Attempts to connect to a silent server fill the pool, so this is also how soon its return is seen.
	connectTimeout = 3 * time.Second
)

// ownConfig keeps all that says how to connect, such as the hooks that fetch a password.
func ownConfig(config *pgxpool.Config) *pgxpool.Config {
	config.MaxConns, config.MinConns, config.MinIdleConns = connections, 0, 0
	config.MaxConnIdleTime, config.HealthCheckPeriod = idleTimeout, idleTimeout/5
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, connectTimeout)

	// A dead connection is found by the first statement, which is then sent again.
	config.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }

	// The pool gives this hook no deadline, so a server that fell silent would keep its place for good.
	if hook, timeout := config.AfterConnect, config.ConnConfig.ConnectTimeout; hook != nil {
		config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
			ctx, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			return hook(ctx, conn)
		}
	}

	dial := config.ConnConfig.DialFunc
	config.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		c := &loggingIn{Conn: conn}
		c.ctx.Store(&ctx)
		return c, nil
	}
	return config
}

// A loggingIn tells the limiter of each answer during a login. With TLS and a password that takes
// six round trips, which on a distant server would look like an outage after every idle spell.
type loggingIn struct {
	net.Conn
	ctx atomic.Pointer[context.Context] // of the attempt to connect, until that has ended
}

func (c *loggingIn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if ctx := c.ctx.Load(); ctx != nil && (*ctx).Err() != nil {
		c.ctx.Store(nil)
	} else if ctx != nil && n > 0 {
		shared.Heard(*ctx)
	}
	return n, err
}

func closedIfSo(err error) error {
	if errors.Is(err, puddle.ErrClosedPool) {
		return backend.ErrClosed
	}
	return err
}
