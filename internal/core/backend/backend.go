// Package backend is what a limiter knows of the place that keeps its keys: the [Backend]
// interface, how a storage provides one, and the names that keys are stored under.
//
// Package table is the backend in this process, and package shared is the one
// for storages that can be slow or fail.
package backend

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"reflect"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/core/entry"
	"github.com/ratelimiter/ratelimiter/storage"
)

// The core exports and documents these. Only ErrStorage is an outage.
var (
	ErrStorage   = errors.New("ratelimiter: storage unavailable")
	ErrContended = errors.New("ratelimiter: lost too many races for the key")
	ErrClosed    = errors.New("ratelimiter: closed")
)

// ErrUnwritten is exported and documented likewise.
var ErrUnwritten = fmt.Errorf("%w: usage was not written", ErrStorage)

// A Backend keeps the keys of one [Namespace].
type Backend interface {
	// Apply carries out ops and writes their outcomes to out. It keeps neither
	// slice. now is a reading of [clock.Now], perhaps a past one; a backend that
	// processes share decides by the clock that they share instead.
	//
	// Several ops have one verb. Takes are charged all or none, and in a refusal
	// each outcome says how that op alone would have fared. They may be of other
	// limiters, but a backend in process takes only those of its own kind.
	Apply(ctx context.Context, now int64, ops []Op, out []entry.Outcome)

	// Owner is the checksum in a key's receipts. It is never 0, and is the same for
	// every limiter that shares the key.
	Owner(key string) uint32

	// Close ends the backend's background work, and leaves its storage open.
	Close()
}

// An Op is an [entry.Op] on one key of one limiter.
type Op struct {
	entry.Op
	Namespace *Namespace
	Key       string
}

// A Provider is embedded by the module's storages that have a backend of their
// own. It adds no exported method, so nobody outside can implement or call it.
type Provider struct {
	open  func(*Namespace) (Backend, error)
	check func(context.Context) error // may be nil
}

// NewProvider returns a Provider that opens backends with open. check, which
// may be nil, is what [Check] calls.
func NewProvider(open func(*Namespace) (Backend, error), check func(context.Context) error) Provider {
	return Provider{open, check}
}

// Check tries what a storage needs of its server. An error that matches
// errors.ErrUnsupported means that it can never work.
func Check(ctx context.Context, s storage.Storage) error {
	if p, ok := s.(interface{ provider() Provider }); ok && p.provider().check != nil {
		return p.provider().check(ctx)
	}
	const key = "check" // no limiter's, as those have a colon
	if u, ok := s.(storage.Updater); ok {
		return u.Update(ctx, []string{key}, func(time.Time, [][]byte) ([]storage.Write, error) {
			return []storage.Write{{Key: key}}, nil
		})
	}
	_, err := s.Load(ctx, key)
	return err
}

// SameStorage reports whether a and b are known to be one storage.
func SameStorage(a, b any) bool { return identical(reflect.ValueOf(a), reflect.ValueOf(b)) }

func (p Provider) provider() Provider { return p }

// Open sets ns.Backend to the one that ns.Storage provides, or else to fallback's.
func Open(ns *Namespace, fallback func(*Namespace) (Backend, error)) (err error) {
	open := fallback
	if s, ok := ns.Storage.(interface{ provider() Provider }); ok {
		open = s.provider().open
	}
	ns.ownerSeed = crc32.ChecksumIEEE([]byte(ns.Prefix))
	ns.Backend, err = open(ns)
	return err
}
