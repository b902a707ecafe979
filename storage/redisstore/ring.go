package redisstore

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// A Ring gives the keys of a dead shard to the others, where each would have a new
// allowance and no block. So they are kept with their shard, and have an outage.

// hashOfWholeRing places keys as the Ring does while every shard is up.
func hashOfWholeRing(ring *redis.Ring) redis.ConsistentHash {
	return ring.Options().NewConsistentHash(slices.Sorted(maps.Keys(ring.Options().Addrs)))
}

// deadShardOf returns the key's own shard if the Ring has given that up, and otherwise nil.
func (s *Storage) deadShardOf(ring *redis.Ring, key string) *server {
	addrs := ring.Options().Addrs
	if ring.Len() >= len(addrs) {
		return nil
	}
	if sv, ok := s.byAddress.Load(addrs[s.wholeRing.Get(hashTag(key))]); ok && !slices.Contains(ring.GetShardClients(), sv.(*server).shard.Load()) {
		return sv.(*server)
	}
	return nil
}

// hashTag is the part of a key that decides its place.
func hashTag(key string) string {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
		return tag
	}
	return key
}

// forgetIfRemoved lets the keys move if the shard was taken out by SetAddrs, which closes its client.
func (sv *server) forgetIfRemoved(key string) {
	shard := sv.shard.Load()
	if shard == nil {
		return
	}
	go func() {
		if errors.Is(shard.Exists(context.Background(), sv.storage.prefix+key).Err(), redis.ErrClosed) {
			sv.storage.byAddress.CompareAndDelete(shard.Options().Addr, sv)
		}
	}()
}
