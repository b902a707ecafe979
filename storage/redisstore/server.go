package redisstore

import (
	"context"
	"crypto/rand"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimiter/ratelimiter/internal/backend"
	"github.com/ratelimiter/ratelimiter/internal/backend/remote"
)

// A server has its own batches, so that one that is frozen holds up no other's keys.
// It is the remote.Watcher of its calls.
type server struct {
	remote.Server
	storage *Storage
	batcher *remote.Batcher[job]

	shard atomic.Pointer[redis.Client] // nil unless this is one of a Ring

	firstUsed, lastHeard atomic.Int64

	// promoted, unless nil, is a client of our own for the replica that has taken this cluster master's place.
	promoted atomic.Pointer[redis.Client]

	manyKeys     atomic.Bool  // a script may touch several
	nextKeyCheck atomic.Int64 // when to find that out again
}

func (s *Storage) newServer(connections int) *server {
	sv := &server{storage: s}
	sv.batcher, sv.OnProbe = remote.NewBatcher(sv.flush, connections), sv.seekNewMaster
	if _, isRing := s.client.(*redis.Ring); isRing {
		sv.OnProbe = sv.forgetIfRemoved
	}
	s.byIdentity.Store(&sv.Server, sv)
	return sv
}

// serverOf never waits. Until a cluster client has loaded its slots, it gives the default server.
func (s *Storage) serverOf(key string) *server {
	var node *redis.Client
	switch client := s.client.(type) {
	case *redis.ClusterClient:
		if s.slotsLoaded.Load() {
			node, _ = client.MasterForKey(context.Background(), s.prefix+key) // the call itself will meet any error
		}
	case *redis.Ring:
		if sv := s.deadShardOf(client, s.prefix+key); sv != nil {
			return sv
		}
		node, _ = client.GetShardClientForKey(s.prefix + key)
	}
	if node == nil {
		return s.defaultServer
	}
	sv, ok := s.byAddress.Load(node.Options().Addr)
	if !ok {
		sv, _ = s.byAddress.LoadOrStore(node.Options().Addr, s.newServer(node.Options().PoolSize))
	}
	if shard := &sv.(*server).shard; s.wholeRing != nil && shard.Load() != node {
		shard.Store(node)
	}
	return sv.(*server)
}

// A transport is the Storage as a remote.Transport.
type transport Storage

func (t *transport) Server(key string) *remote.Server { return &(*Storage)(t).serverOf(key).Server }

func (t *transport) Submit(c *remote.Call) {
	sv := t.defaultServer
	if c.Server != &sv.Server {
		found, _ := t.byIdentity.Load(c.Server)
		sv = found.(*server)
	}
	sv.submit(c)
}

func (sv *server) submit(c *remote.Call) {
	if sv.firstUsed.Load() == 0 {
		sv.firstUsed.Store(backend.Now())
	}
	c.Watch(sv)
	if c.Op.Verb == backend.Reset {
		go c.Delete(sv.storage.Delete)
	} else {
		sv.batcher.Add(job{call: c})
	}
}

// LastHeard gives the first connection one more timeout. Its handshake takes three
// round trips, and the client tells nobody of their answers.
func (sv *server) LastHeard(c *remote.Call) int64 {
	if heard := sv.lastHeard.Load(); heard != 0 {
		return heard
	}
	return backend.SaturatingAdd(sv.firstUsed.Load(), c.Op.Namespace.Timeout)
}

func (sv *server) TimedOut(c *remote.Call) { sv.batcher.GiveUp(c.Op.Namespace.Timeout / 2) }

func (sv *server) client() redis.UniversalClient {
	if promoted := sv.promoted.Load(); promoted != nil {
		return promoted
	}
	// Not through the Ring, which moves keys, and whose pipeline panics if it is closed meanwhile.
	if shard := sv.shard.Load(); shard != nil {
		return shard
	}
	return sv.storage.client
}

// keysPerCall is 1 until the server has shown that it has all the keys. A proxy may
// route a script by its first key, and would run it for the others on the wrong server.
func (sv *server) keysPerCall() int {
	const checkEvery, most = time.Minute, 256
	if _, single := sv.storage.client.(*redis.Client); single {
		if next, now := sv.nextKeyCheck.Load(), backend.Now(); now >= next && sv.nextKeyCheck.CompareAndSwap(next, now+int64(checkEvery)) {
			go func() { sv.manyKeys.Store(sv.hasAllKeys()) }()
		}
	}
	if sv.manyKeys.Load() {
		return most
	}
	return 1
}

// hasAllKeys writes keys one by one, and sees whether one script finds them all.
func (sv *server) hasAllKeys() bool {
	const keys, ttl = 32, 5000
	prefix := sv.storage.prefix + "check." + rand.Text()
	calls, collect := make([]*scriptCall, keys), newScriptCall(collectScript, keys, 0)
	for i := range calls {
		key := prefix + strconv.Itoa(i)
		calls[i], collect.args = onKey(swapScript, key, "", "x", ttl), append(collect.args, key)
	}
	send(context.Background(), sv.client(), nil, calls...)
	send(context.Background(), sv.client(), nil, collect)
	found, _ := collect.reply.Int() // an error is 0
	return found == keys
}
