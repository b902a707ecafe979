package redisstore

import (
	"context"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

// A cluster client has caught up with a failover by then, so ours is closed.
const promotedClientLife = time.Minute

// seekNewMaster finds a cluster's failover sooner than go-redis does. That reloads its
// slots on no timeout and, when told to, may wait for the frozen master's answer.
// So another master is asked for the key, and its redirection names the owner.
func (sv *server) seekNewMaster(key string) {
	cluster, ok := sv.storage.client.(*redis.ClusterClient)
	if !ok || !sv.storage.slotsLoaded.Load() {
		return
	}
	ctx := context.Background()
	cluster.ReloadState(ctx)
	key = sv.storage.prefix + key
	old, err := cluster.MasterForKey(ctx, key)
	other := old
	for tries := 0; err == nil && other == old && tries < 16; tries++ {
		other, err = cluster.MasterForKey(ctx, strconv.Itoa(rand.Int()))
	}
	if err != nil || other == old {
		return
	}
	go func() {
		owner, moved := redis.IsMovedError(other.Exists(ctx, key).Err())
		current := sv.promoted.Load()
		if !moved || owner == old.Options().Addr || current != nil && current.Options().Addr == owner {
			return
		}
		promoted := redis.NewClient(nodeOptions(other.Options(), owner))
		sv.promoted.Store(promoted)
		time.AfterFunc(promotedClientLife, func() {
			sv.promoted.CompareAndSwap(promoted, nil)
			time.AfterFunc(10*time.Second, func() { _ = promoted.Close() }) // once its calls have ended
		})
	}()
}

// nodeOptions copies what it takes to reach another node of the same cluster.
func nodeOptions(o *redis.Options, addr string) *redis.Options {
	return &redis.Options{
		Addr: addr, Dialer: o.Dialer, TLSConfig: o.TLSConfig, OnConnect: o.OnConnect, Protocol: o.Protocol, DisableIdentity: true,
		Username: o.Username, Password: o.Password, CredentialsProvider: o.CredentialsProvider,
		CredentialsProviderContext: o.CredentialsProviderContext, StreamingCredentialsProvider: o.StreamingCredentialsProvider,
	}
}
