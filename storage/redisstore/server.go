package redisstore

import (
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimiter/ratelimiter/internal/core/clock"
	"github.com/ratelimiter/ratelimiter/internal/core/shared"
)

// A server has its own batches, so that one that is frozen holds up no other's keys.
type server struct {
	shared.Server
	storage *Storage

	shard atomic.Pointer[redis.Client] // nil unless this is one of a Ring

	impatient sync.Map // from a timeout to a copy of the client that keeps to it

	// promoted, unless nil, is a client of our own for the replica that has taken this cluster master's place.
	promoted atomic.Pointer[redis.Client]

	manyKeys      atomic.Bool  // a script may touch several
	largerBatches atomic.Int64 // of more than one key
	nextKeyCheck  atomic.Int64 // when to find that out again
}

func (s *Storage) newServer(connections int) *server {
	sv := &server{storage: s}
	sv.Storage, sv.Journal, sv.Connections, sv.OnProbe = s, sv, connections, sv.seekNewMaster
	sv.IsSingle = true
	_, sv.Inline = s.client.(*redis.Client) // no other can be given a timeout
	if _, isRing := s.client.(*redis.Ring); isRing {
		sv.OnProbe = sv.forgetIfRemoved
	}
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

// findsMasters reports whether the keys came before a cluster client had loaded its slots, and now have servers.
func (sv *server) findsMasters(ctx context.Context, appends []shared.Append) bool {
	s := sv.storage
	cluster, ok := s.client.(*redis.ClusterClient)
	if !ok || sv != s.defaultServer {
		return false
	}
	if _, err := cluster.MasterForKey(context.WithoutCancel(ctx), ""); err == nil {
		s.slotsLoaded.Store(true)
	}
	// If nobody has a key's slot, the call will find that.
	return !slices.ContainsFunc(appends, func(a shared.Append) bool { return s.serverOf(a.Key) == sv })
}

// scriptFailed stops using any promoted client. A script that went to the wrong node through
// that, or because it had several keys, is sent again without.
func (sv *server) scriptFailed(err error, keys int) error {
	wasPromoted := sv.promoted.Swap(nil) != nil
	if !misrouted(err) || !wasPromoted && keys == 1 {
		return err
	}
	sv.manyKeys.Store(false)
	return shared.ErrMisrouted
}

func (sv *server) client(ctx context.Context) redis.UniversalClient {
	if promoted := sv.promoted.Load(); promoted != nil {
		return promoted
	}
	// Not through the Ring, which moves keys, and whose pipeline panics if it is closed meanwhile.
	if shard := sv.shard.Load(); shard != nil {
		return shard
	}
	if timeout := shared.InlineTimeout(ctx); timeout != 0 && sv.Inline {
		client, ok := sv.impatient.Load(timeout)
		if !ok {
			client, _ = sv.impatient.LoadOrStore(timeout, sv.storage.client.(*redis.Client).WithTimeout(timeout))
		}
		return client.(*redis.Client)
	}
	return sv.storage.client
}

// keysPerCall is 1 until the server has shown that it has all the keys. A proxy may
// route a script by its first key, and would run it for the others on the wrong server.
func (sv *server) keysPerCall() int {
	const checkEvery, most = time.Minute, 256
	const worthChecking = 16 // batches, so that a process which has few spares the server the check
	if _, single := sv.storage.client.(*redis.Client); single && sv.largerBatches.Add(1) > worthChecking {
		if next, now := sv.nextKeyCheck.Load(), clock.Now(); now >= next && sv.nextKeyCheck.CompareAndSwap(next, now+int64(checkEvery)) {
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
	ctx := context.Background()
	sv.storage.send(ctx, sv.client(ctx), calls...)
	sv.storage.send(ctx, sv.client(ctx), collect)
	found, _ := collect.reply.Int() // an error is 0
	return found == keys
}
