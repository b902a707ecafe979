package top

import (
	"cmp"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"sync"
	"time"
)

// idTTL is the least time for which an id works after it was last shown, unless keys of more
// than budgetBytes are shown meanwhile.
const idTTL = 15 * time.Minute

// ids remembers the keys that reports have shown. It is apart from the lists, so that a flood
// which pushes a key out of those does not void the id in an operator's hands.
type ids struct {
	secret []byte // without it, an id says nothing about its key

	mu      sync.Mutex
	classes [len(budget{})]generations
}

// generations drops a whole map at a time, and so needs no order among its keys.
type generations struct {
	current, previous map[string]string // keys by id
	since             time.Time
	bytes             int // of current
}

func newIDs() *ids { return &ids{secret: []byte(rand.Text())} }

// issue gives a key the same id each time.
func (s *ids) issue(key string, now time.Time) string {
	mac := hmac.New(sha256.New, s.secret)
	mac.Write([]byte(key))
	id := hex.EncodeToString(mac.Sum(nil)[:8])

	s.mu.Lock()
	defer s.mu.Unlock()
	g := &s.classes[classOf(key)]
	g.expire(now)
	if g.current[id] == "" {
		if g.bytes+sizeOf(key) > budgetBytes {
			g.rotate(now)
		}
		g.current[id] = key
		g.bytes += sizeOf(key)
	}
	return id
}

func (s *ids) keyOf(id string, now time.Time) (key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range s.classes {
		g := &s.classes[i]
		g.expire(now)
		key = cmp.Or(key, g.current[id], g.previous[id])
	}
	return key
}

func (g *generations) expire(now time.Time) {
	age := now.Sub(g.since)
	if age >= 2*idTTL {
		g.current = nil
	}
	if age >= idTTL {
		g.rotate(now)
	}
}

func (g *generations) rotate(now time.Time) {
	*g = generations{current: map[string]string{}, previous: g.current, since: now}
}
