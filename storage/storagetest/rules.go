package storagetest

import (
	"errors"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter/storage"
)

var rules = []rule{
	{"Absent", "Load returns the zero Record for a key that is absent", func(p *probe) { p.absent(p.key) }},
	{"Values", "Load returns exactly the bytes that Store wrote", values},
	{"Keys", "keys are up to 200 printable ASCII bytes, and all of each counts, letter case too", keys},
	{"Prev", "Store writes only if the key still holds prev, and reports whether it wrote", prev},
	{"Delete", "Delete removes the key, and an absent one is no error", remove},
	{"Versions", "a Record from before a Delete does not match what is written after it, so versions never repeat", versions},
	{"Slices", "the storage shares no slice with its caller", ownSlices},
	{"Races", "of concurrent Stores with the same prev, exactly one writes", races},
	{"Lifetime", "a record lives at least its ttl, and for ever if that is 0", lifetime},
	{"Expiry", "a record expires within seconds of its ttl, and the key is then as if absent", expiry},
}

func values(p *probe) {
	var every [256]byte
	for i := range every {
		every[i] = byte(i)
	}
	// The largest is more than a full sliding log needs.
	for _, value := range []string{"\x00", string(every[:]), " padded\r\n ", "007", strings.Repeat(string(every[:]), 200), "x"} {
		p.set(p.key, value)
		p.holds(p.key, value)
	}
}

func keys(p *probe) {
	long := p.key + strings.Repeat("k", 199-len(p.key))
	all := []string{p.key, long + "a", long + "b"}
	for c := '!'; c <= '~'; c++ {
		all = append(all, p.key+string(c))
	}
	for _, key := range all {
		p.absent(key)
		p.set(key, key)
	}
	for _, key := range all {
		p.holds(key, key)
	}
}

func prev(p *probe) {
	first := p.set(p.key, "first")
	p.require(!p.store(p.key, storage.Record{}, "intruder", time.Hour), "Store wrote over a record, given the zero Record as prev")
	p.holds(p.key, "first")
	second := p.set(p.key, "second")
	p.require(!p.store(p.key, first, "intruder", time.Hour), "Store wrote, given a prev that had been replaced")
	p.holds(p.key, "second")
	p.delete(p.key)
	p.require(!p.store(p.key, second, "intruder", time.Hour), "Store wrote, given a prev that had been deleted")
	p.absent(p.key)
}

func remove(p *probe) {
	p.delete(p.key)
	p.set(p.key, "gone")
	p.set(p.key+"neighbour", "stays")
	p.delete(p.key)
	p.absent(p.key)
	p.holds(p.key+"neighbour", "stays")
}

func versions(p *probe) {
	var old []storage.Record
	for i := range 3 {
		old = append(old, p.set(p.key, "old"+strconv.Itoa(i)))
	}
	p.delete(p.key)
	for i := range 3 {
		p.set(p.key, "new"+strconv.Itoa(i))
		for _, stale := range old {
			p.require(!p.store(p.key, stale, "intruder", time.Hour), "Store wrote, given version %d from before the Delete", stale.Version)
		}
	}
}

func ownSlices(p *probe) {
	value := []byte("original")
	_, err := p.s.Store(p.t.Context(), p.key, storage.Record{}, value, time.Hour)
	p.require(err == nil, "Store failed: %v", err)
	clear(value)
	p.require(string(p.load(p.key).Value) == "original", "the record changed with the slice that was passed to Store")
	clear(p.load(p.key).Value)
	p.require(string(p.load(p.key).Value) == "original", "the record changed with the slice that Load returned")
}

func races(p *probe) {
	const racers = 8
	for round := range 40 {
		if round%2 == 0 {
			p.delete(p.key)
		}
		prev, start := p.load(p.key), make(chan struct{})
		value := func(racer int) string { return strconv.Itoa(round*racers + racer) }
		var wrote [racers]bool
		var errs [racers]error
		var wg sync.WaitGroup
		for i := range racers {
			wg.Go(func() {
				<-start
				wrote[i], errs[i] = p.s.Store(p.t.Context(), p.key, prev, []byte(value(i)), time.Hour)
			})
		}
		close(start)
		wg.Wait()
		err := errors.Join(errs[:]...)
		p.require(err == nil, "Store failed, where a lost race is false and no error: %v", err)
		var winners []string
		for i := range racers {
			if wrote[i] {
				winners = append(winners, value(i))
			}
		}
		p.require(len(winners) == 1, "%d of %d wrote", len(winners), racers)
		p.holds(p.key, winners[0])
	}
}

func lifetime(p *probe) {
	const day = 24 * time.Hour
	ttls := []time.Duration{0, 400 * time.Millisecond, 999 * time.Millisecond, 1500 * time.Millisecond, 31 * day, 50 * 365 * day}
	written := make([]time.Time, len(ttls))
	for i, ttl := range ttls {
		key := p.key + strconv.Itoa(i)
		// A write replaces the ttl of the record before it, unless that has gone already.
		p.store(key, storage.Record{}, "replaced", 200*time.Millisecond)
		written[i] = time.Now()
		p.require(p.store(key, p.load(key), "alive", ttl) || p.store(key, storage.Record{}, "alive", ttl), didNotWrite)
	}
	for time.Since(written[0]) < 1500*time.Millisecond {
		p.sweep()
		for i, ttl := range ttls {
			there := string(p.load(p.key+strconv.Itoa(i)).Value) == "alive"
			age := time.Since(written[i])
			p.require(there || ttl != 0 && age >= ttl, "a record with a ttl of %v was gone after %v", ttl, age)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func expiry(p *probe) {
	const patience = 6 * time.Second
	p.set(p.key, "long")
	p.require(p.store(p.key, p.load(p.key), "brief", time.Millisecond), didNotWrite)
	for began := time.Now(); len(p.load(p.key).Value) > 0; time.Sleep(20 * time.Millisecond) {
		p.require(time.Since(began) < patience, "a record with a ttl of 1ms was still there after %v", patience)
	}
	p.absent(p.key)
	p.require(p.store(p.key, storage.Record{}, "next", time.Hour), "Store did not write over an expired record, given the zero Record as prev")
	p.sweep()
	p.holds(p.key, "next")
}
