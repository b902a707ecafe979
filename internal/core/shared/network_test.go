package shared_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
	"github.com/ratelimiter/ratelimiter/internal/core/shared"
	"github.com/ratelimiter/ratelimiter/storage"
)

// This file is the simulation's storage in memory, and each process's network to it.

// A server has the records of a fleet.
type server struct {
	skew, tick time.Duration // of its clock

	mu      sync.Mutex
	records map[string]record

	// By the end of a stored key: whether a process never learnt the fate of a write to it,
	// and whether such a write was not made.
	inDoubt, lost map[string]bool
}

type record struct {
	value   []byte
	expires time.Time // zero for never
}

func newServer() *server {
	return &server{tick: time.Microsecond, records: map[string]record{}, inDoubt: map[string]bool{}, lost: map[string]bool{}}
}

func (s *server) now() time.Time { return time.Now().Add(s.skew).Truncate(s.tick) }

func (s *server) get(key string) []byte {
	if r := s.records[key]; r.expires.IsZero() || time.Now().Before(r.expires) {
		return bytes.Clone(r.value)
	}
	return nil
}

func (s *server) set(key string, value []byte, ttl time.Duration) {
	r := record{value: bytes.Clone(value)}
	if ttl > 0 {
		r.expires = time.Now().Add(ttl)
	}
	s.records[key] = r
}

// appendTo follows the rule of a shared.Append.
func (s *server) appendTo(a *shared.Append, mayWrite bool) {
	value := string(s.get(a.Key))
	a.Stamp, a.Value = s.now().UnixNano(), value
	start, ttl := value, a.TTL
	if a.Seen != "" && a.Offset <= len(value) && strings.HasPrefix(value[a.Offset:], a.Seen) {
		a.Matched, a.Value = true, value[a.Offset+len(a.Seen):]
		if len(a.Snapshot) > 0 {
			start = string(a.Snapshot) + a.Value
		}
	}
	if !a.Writes || !mayWrite || value == "" && len(a.Frame) == 0 {
		return
	}
	if expires := s.records[a.Key].expires; value == "" {
		start = entry.Blank
	} else if changed := !a.Matched || a.Value != ""; changed && expires.IsZero() {
		ttl = 0
	} else if changed && ttl != 0 {
		ttl = max(ttl, a.Growth.From(time.Until(expires)))
	}
	next := []byte(start)
	if len(a.Frame) > 0 {
		next = append(entry.AppendStamp(next, a.Stamp), a.Frame...)
	}
	s.set(a.Key, next, ttl)
}

// A fault is what befalls a message.
type fault int

const (
	none fault = iota
	refused
	silent // the connection is never made
	full   // the server takes no writes
	requestDropped
	requestCut
	requestLate
	replyDropped
	replyCut
	replyLate
	faultCount
)

var errNetwork = errors.New("the connection was cut")

// A link is one process's way to the server. It is a storage of all three kinds.
type link struct {
	server *server
	delay  time.Duration // the longest of each way
	faults []fault       // those that can happen at random
	rate   float64

	mu      sync.Mutex
	random  *rand.Rand
	outage  fault // befalls every message
	heardAt time.Time
}

func (l *link) setOutage(f fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outage = f
}

func (l *link) heal() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outage, l.rate = none, 0
}

func (l *link) lastHeard() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.heardAt
}

func (l *link) draw() (f fault, there, back time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f = l.outage
	if f == none && l.random.Float64() < l.rate {
		f = l.faults[l.random.IntN(len(l.faults))]
	}
	there, back = 1+time.Duration(l.random.Int64N(int64(l.delay))), 1+time.Duration(l.random.Int64N(int64(l.delay)))
	switch f {
	case requestLate:
		there += 3 * timeout
	case replyLate:
		back += 3 * timeout
	}
	return f, there, back
}

// roundTrip carries a message that may write the keys. serve reports whether it has.
func (l *link) roundTrip(ctx context.Context, keys []string, serve func(mayWrite bool) (wrote bool)) error {
	f, there, back := l.draw()
	answer := func(err error) error {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.heardAt = time.Now()
		return err
	}
	switch {
	case f == silent:
		<-ctx.Done()
		return shared.NotWritten(ctx.Err())
	case f == refused:
		time.Sleep(there)
		return answer(shared.NotWritten(errNetwork))
	case f == full && len(keys) > 0:
		time.Sleep(there)
		return answer(shared.Refused(errors.New("out of memory")))
	}

	mayWrite, wrote := len(keys) > 0 && shared.BeginWrite(ctx), false
	time.Sleep(there)
	s := l.server
	if f != requestDropped && f != requestCut {
		s.mu.Lock()
		wrote = serve(mayWrite)
		s.mu.Unlock()
	}
	time.Sleep(back)
	if f == requestDropped || f == replyDropped {
		<-ctx.Done()
	}
	err := ctx.Err()
	if f == requestCut || f == replyCut {
		err = errNetwork
	}
	if err != nil && mayWrite {
		s.mu.Lock()
		for _, key := range keys {
			_, name, _ := strings.Cut(key, ":")
			s.inDoubt[name], s.lost[name] = true, s.lost[name] || !wrote
		}
		s.mu.Unlock()
	}
	if ctx.Err() != nil {
		return err
	}
	return answer(err)
}

func (l *link) Load(ctx context.Context, key string) (r storage.Record, err error) {
	err = l.roundTrip(ctx, nil, func(bool) bool {
		r.Value = l.server.get(key)
		return false
	})
	return r, err
}

func (l *link) Store(ctx context.Context, key string, prev storage.Record, value []byte, ttl time.Duration) (wrote bool, err error) {
	err = l.write(ctx, key, func() bool {
		wrote = bytes.Equal(l.server.get(key), prev.Value)
		if wrote {
			l.server.set(key, value, ttl)
		}
		return wrote
	})
	return wrote, err
}

func (l *link) Delete(ctx context.Context, key string) error {
	return l.write(ctx, key, func() bool {
		delete(l.server.records, key)
		return true
	})
}

// write is for the calls that count as sent before they are made, even if no connection is.
func (l *link) write(ctx context.Context, key string, serve func() bool) error {
	served := false
	err := l.roundTrip(ctx, []string{key}, func(bool) bool {
		served = true
		return serve()
	})
	if !served && ctx.Err() != nil {
		l.noteLost(key)
	}
	return err
}

func (l *link) noteLost(keys ...string) {
	l.server.mu.Lock()
	defer l.server.mu.Unlock()
	for _, key := range keys {
		_, name, _ := strings.Cut(key, ":")
		l.server.inDoubt[name], l.server.lost[name] = true, true
	}
}

func (l *link) Append(ctx context.Context, appends []shared.Append) {
	var written []string
	for i := range appends {
		if slices.ContainsFunc(appends[:i], func(a shared.Append) bool { return a.Key == appends[i].Key }) {
			appends[i].Err = fmt.Errorf("%w: the key is in the batch twice", entry.ErrCorrupt)
			return
		}
		if appends[i].Writes {
			written = append(written, appends[i].Key)
		}
	}
	err := l.roundTrip(ctx, written, func(mayWrite bool) bool {
		for i := range appends {
			l.server.appendTo(&appends[i], mayWrite)
		}
		return mayWrite
	})
	for i := range appends {
		appends[i].Err = err
	}
}

// Update runs at the server, so the write of a request that is late has not begun in time.
func (l *link) Update(ctx context.Context, keys []string, change func(time.Time, [][]byte) ([]storage.Write, error)) error {
	var changeErr error
	err := l.roundTrip(ctx, nil, func(bool) bool { return false }) // for the locks
	if err != nil {
		return err
	}
	served := false
	err = l.roundTrip(ctx, keys, func(bool) bool {
		values := make([][]byte, len(keys))
		for i, key := range keys {
			values[i] = l.server.get(key)
		}
		var writes []storage.Write
		writes, changeErr = change(l.server.now(), values)
		for _, w := range writes {
			l.server.set(w.Key, w.Value, w.TTL)
		}
		served = true
		return changeErr == nil
	})
	if !served && ctx.Err() != nil {
		l.noteLost(keys...)
	}
	return errors.Join(err, changeErr)
}

var drivers = []string{"journal", "update", "swap"}

// A process's storage has an engine of its own, as redisstore's does.
type processStorage struct {
	storage.Storage
	backend.Provider
	engine *shared.Engine
}

func (l *link) storage(driver string) *processStorage {
	s := &shared.Server{Storage: l}
	switch driver {
	case "journal":
		s.Journal, s.IsSingle = l, true
	case "update":
		s.Updater = l
	}
	engine := shared.NewOn(s)
	return &processStorage{l, backend.NewProvider(engine.Open, nil), engine}
}
