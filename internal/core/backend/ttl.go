package backend

import "time"

// Forever is the life beyond which a key is given no expiry, lest anyone's sum overflow.
const Forever = 100 * 365 * 24 * time.Hour

// TTL turns a life into what a storage is asked for: whole milliseconds, at
// least one, or 0 for ever.
func TTL(life time.Duration) time.Duration {
	if life > Forever {
		return 0
	}
	return (max(life, 1) + time.Millisecond - 1).Truncate(time.Millisecond)
}
