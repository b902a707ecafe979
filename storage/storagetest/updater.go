package storagetest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter/storage"
)

var updaterRules = []rule{
	{"UpdateRecords", "Update reads, writes and deletes the records that Load, Store and Delete do, and leaves the rest", updateRecords},
	{"UpdateError", "if change fails, Update writes nothing and returns that error", updateError},
	{"UpdateSlices", "Update shares no slice with its caller", updateSlices},
	{"UpdateExpiry", "a record from Update lives for its TTL, or for ever if that is 0, and is then as if absent", updateExpiry},
	{"UpdateLocks", "Update holds its keys, absent ones too, from before it reads the time and the values until it has written", updateLocks},
	{"UpdateRaces", "Updates of overlapping keys are atomic, lose no write, and never deadlock", updateRaces},
}

// updatePatience tells a deadlock from a busy machine.
const updatePatience = 20 * time.Second

func (p *probe) updater() storage.Updater {
	p.t.Helper()
	u, ok := p.s.(storage.Updater)
	if !ok {
		p.t.Skip("the storage has no Update, which is optional")
	}
	return u
}

// keys returns n of them, sorted.
func (p *probe) keys(n int) (keys []string) {
	for i := range n {
		keys = append(keys, fmt.Sprintf("%s%04d", p.key, i))
	}
	return keys
}

// update makes the writes, and returns the values from before.
func (p *probe) update(keys []string, writes ...storage.Write) (seen []string) {
	p.t.Helper()
	err := p.updater().Update(p.t.Context(), keys, func(_ time.Time, values [][]byte) ([]storage.Write, error) {
		seen = nil
		for _, value := range values {
			seen = append(seen, string(value))
			clear(value)
		}
		return writes, nil
	})
	p.require(err == nil, "Update failed: %v", err)
	p.require(len(seen) == len(keys), "change was given %d values for %d keys", len(seen), len(keys))
	return seen
}

func (p *probe) sees(keys []string, want ...string) {
	p.t.Helper()
	got := p.update(keys)
	p.require(slices.Equal(got, want), "change was given %.40q, and not %.40q", got, want)
}

func write(key, value string, ttl time.Duration) storage.Write {
	return storage.Write{Key: key, Value: []byte(value), TTL: ttl}
}

func updateRecords(p *probe) {
	p.updater()
	k := []string{p.key + `"{,}\'`, p.key + "B", p.key + "NULL", p.key + "a", p.key + "b"} // sorted by byte, as in no language
	stale := p.set(k[0], "replaced")
	p.set(k[1], "deleted")
	p.set(k[2], "kept")
	p.sees(k, "replaced", "deleted", "kept", "", "")
	p.absent(k[3])

	p.update(k, write(k[3], "\x00\xff", time.Hour), write(k[1], "", 0), write(k[0], "new", time.Hour))
	p.sees(k, "new", "", "kept", "\x00\xff", "")
	p.holds(k[0], "new")
	p.absent(k[1])
	p.absent(k[4])
	p.require(!p.store(k[0], stale, "intruder", time.Hour), "Store wrote, given a prev that Update had replaced")
	p.require(p.store(k[4], storage.Record{}, "stored", time.Hour), "Store did not write to a key that Update had only locked")
	p.delete(k[3])
	p.sees(k[3:], "", "stored")

	many := p.keys(1024) // as many as a limiter's callers may share
	var writes []storage.Write
	for _, key := range many {
		writes = append(writes, write(key, key, time.Minute))
	}
	p.update(many, writes...)
	p.sees(many, many...)
}

func updateError(p *probe) {
	u, k, failure := p.updater(), p.keys(2), errors.New("change failed")
	p.set(k[0], "kept")
	err := u.Update(p.t.Context(), k, func(time.Time, [][]byte) ([]storage.Write, error) {
		return []storage.Write{write(k[0], "", 0), write(k[1], "intruder", time.Hour)}, failure
	})
	p.require(errors.Is(err, failure), "Update returned %v", err)
	p.sees(k, "kept", "")
}

func updateSlices(p *probe) {
	k := p.keys(1)
	w := write(k[0], "original", time.Hour)
	p.update(k, w)
	clear(w.Value)
	p.sees(k, "original")
	p.sees(k, "original") // the look before has cleared what it was given
}

func updateExpiry(p *probe) {
	const brief, patience = 300 * time.Millisecond, 6 * time.Second
	k := p.keys(3)
	p.update(k, write(k[0], "replaced", time.Hour), write(k[1], "replaced", brief/2), write(k[2], "replaced", brief/2))
	written := time.Now()
	p.update(k, write(k[0], "brief", brief), write(k[1], "for ever", 0), write(k[2], "long", 50*365*24*time.Hour))
	for p.update(k)[0] != "" {
		p.require(time.Since(written) < patience, "a record with a TTL of %v was still there after %v", brief, patience)
		time.Sleep(20 * time.Millisecond)
	}
	p.require(time.Since(written) >= brief, "a record with a TTL of %v was gone after %v", brief, time.Since(written))
	p.absent(k[0])
	p.sweep()
	p.sees(k, "", "for ever", "long")
}

// updateLocks starts an Update and a Store while another Update holds their key, which is absent.
func updateLocks(p *probe) {
	const held = 200 * time.Millisecond
	u, k := p.updater(), p.keys(1)
	ctx, cancel := context.WithTimeout(p.t.Context(), updatePatience)
	defer cancel()
	var (
		first, second time.Time
		seen          string
		stored        bool
		errs          [3]error
		rivals        sync.WaitGroup
	)
	startRivals := sync.OnceFunc(func() {
		rivals.Go(func() {
			errs[1] = u.Update(ctx, k, func(now time.Time, values [][]byte) ([]storage.Write, error) {
				second, seen = now, string(values[0])
				return nil, nil
			})
		})
		rivals.Go(func() { stored, errs[2] = p.s.Store(ctx, k[0], storage.Record{}, []byte("intruder"), time.Hour) })
	})
	errs[0] = u.Update(ctx, k, func(now time.Time, _ [][]byte) ([]storage.Write, error) {
		first = now
		startRivals()
		time.Sleep(held)
		return []storage.Write{write(k[0], "first", time.Hour)}, nil
	})
	rivals.Wait()
	err := errors.Join(errs[:]...)
	p.require(err == nil, "a call failed: %v", err)
	p.require(seen == "first", "the second Update was given %q, and not what the first wrote", seen)
	p.require(!stored, "Store wrote to a key that an Update held")
	p.require(second.Sub(first) >= held/2, "the second Update's time was %v after that of the first, which held the key for %v", second.Sub(first), held)
}

// updateRaces has each Update add 1 to all but the last of its keys, and take as much from the last.
func updateRaces(p *probe) {
	const racers, rounds = 6, 25
	u, all := p.updater(), p.keys(5)
	ctx, cancel := context.WithTimeout(p.t.Context(), updatePatience)
	defer cancel()
	var added [racers]map[string]int
	var errs [racers]error
	var wg sync.WaitGroup
	for racer := range racers {
		added[racer] = map[string]int{}
		wg.Go(func() {
			random := rand.New(rand.NewPCG(uint64(racer), 0))
			for round := 0; round < rounds && errs[racer] == nil; round++ {
				keys := slices.DeleteFunc(slices.Clone(all), func(string) bool { return random.IntN(3) == 0 })
				if len(keys) == 0 {
					continue
				}
				amounts := append(slices.Repeat([]int{1}, len(keys)-1), 1-len(keys))
				errs[racer] = u.Update(ctx, keys, func(_ time.Time, values [][]byte) (writes []storage.Write, err error) {
					sum := 0
					for i, value := range values {
						n, _ := strconv.Atoi(string(value)) // 0 if it is absent
						sum, writes = sum+n, append(writes, write(keys[i], strconv.Itoa(n+amounts[i]), time.Hour))
					}
					if len(keys) == len(all) && sum != 0 {
						return nil, fmt.Errorf("change was given %q, which has only a part of another Update", values)
					}
					return writes, nil
				})
				for i, key := range keys {
					added[racer][key] += amounts[i]
				}
			}
		})
	}
	wg.Wait()
	err := errors.Join(errs[:]...)
	p.require(err == nil, "Update failed: %v", err)
	for _, key := range all {
		total := 0
		for _, each := range added {
			total += each[key]
		}
		p.holds(key, strconv.Itoa(total))
	}
}
