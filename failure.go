package ratelimiter

// A FailurePolicy says what happens to a take while the storage is down. It does not
// apply to lost races, corrupt state, a full storage or a cancelled context. Those
// refuse the call with an error under every policy.
type FailurePolicy int

const (
	// FailLocal keeps limiting in this process, starting from the state that it last saw
	// of each key. When the storage is back, it writes to it what was charged, settled
	// and blocked meanwhile. Results are Degraded, and there is no error.
	FailLocal FailurePolicy = iota

	// FailOpen allows everything. Results are Degraded, and there is no error.
	FailOpen

	// FailClosed refuses everything with [ErrStorage].
	FailClosed
)
