package enforce

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"golang.org/x/time/rate"
)

// A Log writes refusals to log/slog where the user has no hook for them, at most a line a second.
type Log struct{ oncePerSecond rate.Sometimes }

// NewLog returns a Log whose first line is written at once.
func NewLog() *Log { return &Log{rate.Sometimes{Interval: time.Second}} }

// Refusal logs a failure to decide, or a refusal that a shadow waived. It leaves out the key, which may be a secret.
func (l *Log) Refusal(ctx context.Context, refused *Charge, waived bool) {
	switch name, err := refused.Limit.Name, refused.Err; {
	case err != nil && errors.Is(err, ctx.Err()): // the client has left
	case !Decided(err):
		l.oncePerSecond.Do(func() { slog.Error("rate limiter could not decide on a request", "limit", name, "error", err) })
	case waived:
		l.oncePerSecond.Do(func() { slog.Info("rate limiter in shadow mode would have refused a request", "limit", name) })
	}
}
