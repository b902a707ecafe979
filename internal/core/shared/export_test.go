package shared

var NewOn = newOn

const MaxBytes = maxBytes

// Stats say what an engine holds.
type Stats struct{ Keys, Bytes, Outboxes, Claims, Flushes int }

func (e *Engine) Stats() (stats Stats) {
	stats.Outboxes = int(e.outboxes.Load())
	for i := range e.shards {
		s := &e.shards[i]
		s.mu.Lock()
		stats.Keys, stats.Bytes = stats.Keys+len(s.keys), stats.Bytes+s.bytes
		for _, k := range s.keys {
			stats.Claims += len(k.claims)
			if k.flush != nil {
				stats.Flushes++
			}
		}
		s.mu.Unlock()
	}
	return stats
}
