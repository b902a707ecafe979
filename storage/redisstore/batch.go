package redisstore

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimiter/ratelimiter/internal/backend"
	"github.com/ratelimiter/ratelimiter/internal/backend/remote"
)

// A job is a caller's decision, or else the folding of a journal.
type job struct {
	call *remote.Call
	fold *fold
}

func (s *Storage) submit(c *remote.Call) {
	if c.Op.Verb == backend.Reset {
		go c.Reset(s)
		return
	}
	s.batcher.Add(job{call: c})
}

// A trip is what goes to one server in one round trip.
type trip struct {
	turns []*turn
	folds []*fold
}

func (s *Storage) flush(jobs []job) {
	var all trip
	byKey := make(map[string]*turn, len(jobs))
	deadline := time.Now().Add(time.Second) // for folds, which nobody waits for
	for _, j := range jobs {
		switch c := j.call; {
		case c == nil:
			all.folds = append(all.folds, j.fold)
		case !c.Abandoned():
			t := byKey[c.Key]
			if t == nil {
				t = &turn{key: s.prefix + c.Key}
				byKey[c.Key], all.turns = t, append(all.turns, t)
			}
			if t.add(c); c.Deadline.After(deadline) {
				deadline = c.Deadline
			}
		}
	}
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	if !s.sharded.Load() {
		s.travel(ctx, &all, len(jobs))
		return
	}

	// A pipeline waits for all its servers, so each gets its own: a frozen one
	// must not hold up the keys of the others.
	var wg sync.WaitGroup
	for _, t := range s.byServer(ctx, &all) {
		wg.Go(func() { s.travel(ctx, t, 1) })
	}
	wg.Wait()
}

func (s *Storage) byServer(ctx context.Context, all *trip) map[*redis.Client]*trip {
	trips := map[*redis.Client]*trip{}
	var err error // after one, the rest go together and meet it in the pipeline
	tripOf := func(key string) *trip {
		var server *redis.Client
		if err == nil {
			switch client := s.client.(type) {
			case *redis.ClusterClient:
				server, err = client.MasterForKey(ctx, key)
			case *redis.Ring:
				server, err = client.GetShardClientForKey(key)
			}
		}
		if trips[server] == nil {
			trips[server] = new(trip)
		}
		return trips[server]
	}
	for _, f := range all.folds {
		t := tripOf(f.key)
		t.folds = append(t.folds, f)
	}
	for _, turn := range all.turns {
		t := tripOf(turn.key)
		t.turns = append(t.turns, turn)
	}
	return trips
}

// travel makes the trip, with so many keys to a script call.
func (s *Storage) travel(ctx context.Context, t *trip, keysPerRun int) {
	var runs []*run
	add := func(sc *script, i int, key string, first []byte, second any) {
		if i%keysPerRun == 0 {
			runs = append(runs, &run{script: sc, keys: make([]string, 0, keysPerRun), args: make([]any, 0, 2*keysPerRun)})
		}
		r := runs[len(runs)-1]
		r.keys, r.args = append(r.keys, key), append(r.args, first, second)
	}
	for i, f := range t.folds { // first, as a turn may be waiting for one
		add(foldScript, i, f.key, f.start, f.snapshot)
	}
	folds := len(runs)
	for i, turn := range t.turns {
		add(appendScript, i, turn.key, turn.seal(), backend.TTL(turn.horizon).Milliseconds())
	}
	for i, turn := range t.turns {
		if r := runs[folds+i/keysPerRun]; turn.debt > 0 {
			r.args = append(r.args, i%keysPerRun+1, turn.debt.Milliseconds()+1)
		}
	}
	s.send(ctx, runs)

	// A fold that failed needs nothing: a later one will do its work.
	for i, turn := range t.turns {
		r := runs[folds+i/keysPerRun]
		reply, err := r.reply.Slice()
		if keysPerRun > 1 && redis.HasErrorPrefix(err, "CROSSSLOT") { // a cluster behind one address; nothing ran
			s.sharded.Store(true)
			s.resubmit(turn)
			continue
		}
		if err == nil && len(reply) != len(r.keys)+1 {
			err = errBadReply
		}
		if err != nil {
			turn.fail(err)
			continue
		}
		value, exists := reply[i%keysPerRun].(string)
		stamp, _ := reply[len(r.keys)].(string)
		s.replay(turn, value, exists, []byte(stamp))
	}
}
