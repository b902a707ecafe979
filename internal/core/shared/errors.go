package shared

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// errTimeout is the outage of a server that was silent. It is not
// context.DeadlineExceeded, which is kept for the caller's own deadline.
var errTimeout = fmt.Errorf("%w: no answer within the timeout", backend.ErrStorage)

// ErrMisrouted is a storage's answer to a call that it has not carried out, and that can work if it is sent again.
var ErrMisrouted = errors.New("the key is on another server")

// NotWritten marks the error of a write that certainly changed nothing.
func NotWritten(err error) error { return notWritten{error: err} }

// Refused is NotWritten for a server that takes no writes and still answers reads, as a full one does.
func Refused(err error) error { return notWritten{error: err, canRead: true} }

type notWritten struct {
	error
	canRead bool
}

func (e notWritten) Unwrap() error { return e.error }

// A LockedError ends an Update that has waited for [LockTimeout], and written nothing.
type LockedError struct {
	Keys []string // those that somebody else holds
}

func (*LockedError) Error() string { return "another transaction has locked the key" }

// asOutage wraps a storage's error in ErrStorage, unless it is one that refuses the call
// under every policy. A storage that can never work says so with errors.ErrUnsupported.
func asOutage(err error) error {
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return errTimeout
	}
	for _, known := range [...]error{backend.ErrStorage, backend.ErrContended, entry.ErrCorrupt, entry.ErrFull, backend.ErrClosed, errors.ErrUnsupported} {
		if errors.Is(err, known) {
			return redact(err)
		}
	}
	return fmt.Errorf("%w: %w", backend.ErrStorage, redact(err))
}

func isOutage(err error) bool { return err != nil && errors.Is(err, backend.ErrStorage) }

// recoverAlgorithm keeps a user's algorithm from ending the process on a goroutine of ours.
func recoverAlgorithm(err *error) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("%w: its algorithm panicked: %v; Reset clears it", entry.ErrCorrupt, p)
	}
}

// recoverStorage does the same for a user's storage.
func recoverStorage(err *error) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("panic: %v", p)
	}
}

func guardUntil(ctx context.Context, deadline time.Time, f func(context.Context) error) (err error) {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	defer recoverStorage(&err)
	return f(ctx)
}

// storedKey matches from the hash in a stored key to its end. Servers quote keys
// in their errors, cut short or of other calls in a batch, and keys may be secrets.
var storedKey = regexp.MustCompile(`(\.[\w-]{16}:)\S+`)

func redact(err error) error {
	if err == nil || !storedKey.MatchString(err.Error()) {
		return err
	}
	return redacted{err, storedKey.ReplaceAllString(err.Error(), "$1...")}
}

type redacted struct {
	cause error
	text  string
}

func (r redacted) Error() string { return r.text }
func (r redacted) Unwrap() error { return r.cause }
