package redisstore

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimiter/ratelimiter/internal/backend"
	"github.com/ratelimiter/ratelimiter/internal/backend/remote"
)

// A job is a caller's op, or else the compaction of a journal.
type job struct {
	call       *remote.Call
	compaction *compaction
}

func (s *Storage) submit(c *remote.Call) {
	if c.Op.Verb == backend.Reset {
		go c.Reset()
		return
	}
	s.batcher.Add(job{call: c})
}

// A serverBatch is what goes to one server in one round trip.
type serverBatch struct {
	keys        []*keyBatch
	compactions []*compaction
}

func (s *Storage) flush(jobs []job) {
	var all serverBatch
	byKey := make(map[string]*keyBatch, len(jobs))
	deadline := time.Now().Add(time.Second) // for compactions, which nobody waits for
	for _, j := range jobs {
		switch c := j.call; {
		case c == nil:
			all.compactions = append(all.compactions, j.compaction)
		case c.BeginWrite():
			k := byKey[c.Key]
			if k == nil {
				k = &keyBatch{key: s.prefix + c.Key}
				byKey[c.Key], all.keys = k, append(all.keys, k)
			}
			k.add(c)
			if c.Deadline.After(deadline) {
				deadline = c.Deadline
			}
		}
	}
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	if !s.sharded.Load() {
		s.roundTrip(ctx, &all, len(jobs))
		return
	}

	// A pipeline waits for all its servers, so each gets its own: a frozen one
	// must not hold up the keys of the others.
	var wg sync.WaitGroup
	for _, b := range s.byServer(ctx, &all) {
		wg.Go(func() { s.roundTrip(ctx, b, 1) })
	}
	wg.Wait()
}

func (s *Storage) byServer(ctx context.Context, all *serverBatch) map[*redis.Client]*serverBatch {
	batches := map[*redis.Client]*serverBatch{}
	var err error // after one, the rest go together and meet it in the pipeline
	batchOf := func(key string) *serverBatch {
		var server *redis.Client
		if err == nil {
			switch client := s.client.(type) {
			case *redis.ClusterClient:
				server, err = client.MasterForKey(ctx, key)
			case *redis.Ring:
				server, err = client.GetShardClientForKey(key)
			}
		}
		if batches[server] == nil {
			batches[server] = new(serverBatch)
		}
		return batches[server]
	}
	for _, c := range all.compactions {
		b := batchOf(c.key)
		b.compactions = append(b.compactions, c)
	}
	for _, k := range all.keys {
		b := batchOf(k.key)
		b.keys = append(b.keys, k)
	}
	return batches
}

// roundTrip sends the batch, with so many keys to a script call, and answers its callers.
func (s *Storage) roundTrip(ctx context.Context, b *serverBatch, keysPerCall int) {
	var calls []*scriptCall
	add := func(sc *script, i int, key string, first []byte, second any) {
		if i%keysPerCall == 0 {
			calls = append(calls, &scriptCall{script: sc, keys: make([]string, 0, keysPerCall), args: make([]any, 0, 2*keysPerCall)})
		}
		c := calls[len(calls)-1]
		c.keys, c.args = append(c.keys, key), append(c.args, first, second)
	}
	for i, c := range b.compactions { // first, as an op may be waiting for one
		add(compactScript, i, c.key, c.start, c.snapshot)
	}
	compactions := len(calls)
	for i, k := range b.keys {
		add(appendScript, i, k.key, k.seal(), backend.TTL(k.horizon).Milliseconds())
	}
	for i, k := range b.keys {
		if c := calls[compactions+i/keysPerCall]; k.debt > 0 {
			c.args = append(c.args, i%keysPerCall+1, k.debt.Milliseconds()+1)
		}
	}
	s.send(ctx, calls)

	// A compaction that failed needs nothing: a later one will do its work.
	for i, k := range b.keys {
		c := calls[compactions+i/keysPerCall]
		reply, err := c.reply.Slice()
		if keysPerCall > 1 && redis.HasErrorPrefix(err, "CROSSSLOT") { // a cluster behind one address; nothing ran
			s.sharded.Store(true)
			s.resubmit(k)
			continue
		}
		if err == nil && len(reply) != len(c.keys)+1 {
			err = errBadReply
		}
		if err != nil {
			if wroteNothing(err) {
				k.notWritten()
			}
			k.fail(err)
			continue
		}
		value, exists := reply[i%keysPerCall].(string)
		stamp, _ := reply[len(c.keys)].(string)
		s.replay(k, value, exists, []byte(stamp))
	}
}

// wroteNothing reports whether a script call that failed certainly changed no key.
func wroteNothing(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" || errors.Is(err, redis.ErrPoolTimeout) {
		return true
	}
	// Redis refuses a script for these only before its first write.
	return redis.IsOOMError(err) || redis.IsReadOnlyError(err) || redis.IsLoadingError(err) || redis.IsClusterDownError(err) || redis.IsAuthError(err)
}
