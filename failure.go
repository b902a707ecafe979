package ratelimiter

// A FailurePolicy says what happens to a take while the storage is out. Lost
// races, corrupt state, a full storage and the caller's own cancellation are no
// outage: they refuse the call with an error under every policy.
type FailurePolicy int

const (
	// FailLocal goes on within this process from what it last saw of each key, and
	// afterwards writes what it admitted and blocked to the storage.
	// Results are Degraded, and there is no error.
	FailLocal FailurePolicy = iota

	// FailOpen allows everything. Results are Degraded, and there is no error.
	FailOpen

	// FailClosed refuses everything with [ErrStorage].
	FailClosed
)
