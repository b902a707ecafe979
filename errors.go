package ratelimiter

import (
	"errors"

	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// A denial is a [Result], not an error. These errors mean that no decision was
// made, and the call is refused. Match them with [errors.Is].
var (
	// ErrCostTooLarge is a cost that could never fit, however long one waited.
	ErrCostTooLarge = errors.New("ratelimiter: cost exceeds capacity")

	// ErrInvalidCost is a negative cost.
	ErrInvalidCost = errors.New("ratelimiter: cost must not be negative")

	// ErrWrongReceipt is a [Bucket.Settle] of a take that another key or limiter made.
	ErrWrongReceipt = errors.New("ratelimiter: the result is of another key's or limiter's take")

	// ErrStorage is an outage: the storage failed or was silent. It wraps the cause.
	ErrStorage = backend.ErrStorage

	// ErrUnwritten is the ErrStorage that OnError gets when a limiter has to give up usage
	// that it has admitted, as when it is closed during an outage.
	ErrUnwritten = backend.ErrUnwritten

	// ErrContended means that other processes kept changing the key until the timeout.
	ErrContended = backend.ErrContended

	// ErrCorrupt is stored state that is damaged, or from a newer release.
	// [Bucket.Reset] clears it.
	ErrCorrupt = entry.ErrCorrupt

	// ErrFull is a new key for which a bounded storage has no room, or a
	// new period on a key that has too many.
	ErrFull = entry.ErrFull

	// ErrClosed is a call on a limiter or storage after its Close.
	ErrClosed = backend.ErrClosed
)
