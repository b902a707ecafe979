package backend

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimiter/ratelimiter/algorithms"
)

func storedKey(ns *Namespace, key string) string {
	stored, _ := ns.AppendStoredKey(nil, key)
	return string(stored)
}

func TestATokenIsStoredAsItsDigest(t *testing.T) {
	const run = "abcXYZ0189-_abcXYZ01"
	for key, isToken := range map[string]bool{
		run: true, "rule:" + run: true, run + ".x": true, "a." + run[1:] + "." + run: true,
		run[1:]: false, run[1:] + ":" + run[1:]: false, "2001:db8:85a3:8d3:1319:8a2e:370:7348": false, "": false,
	} {
		stored, wasReadable := (&Namespace{Prefix: "p:"}).AppendStoredKey(nil, key)
		assert.Equal(t, isToken, wasReadable, key)
		assert.Equal(t, !isToken, string(stored) == "p:"+key, key)
	}
	_, wasReadable := new(Namespace).AppendStoredKey(nil, "Bearer "+run)
	assert.False(t, wasReadable, "with its space, it has always been a digest")
}

func TestKeysOfFormat1(t *testing.T) {
	named := Namespace{Prefix: Prefix("token-bucket", "my api", algorithms.Quota{Per: time.Minute})}
	assert.Equal(t, "token-bucket.my_api.KtWaTFlTRYlqmqL2:alice", storedKey(&named, "alice"))
	unnamed := Namespace{Prefix: Prefix("sliding-log", "", algorithms.Quota{Limit: 10, Per: time.Minute, Burst: 10})}
	assert.Equal(t, "sliding-log..MJnadQXG9oqyWtvr:#iUQN5dAv1pFFSgc4JPzNdqZYx_mHlUlPjMnrOqM3frA", storedKey(&unnamed, "not readable"))
}

func TestOnlyPrintableKeysAreKept(t *testing.T) {
	for c := range 256 {
		for place := 1; place < 11; place++ {
			key := []byte("abcdefghijk")
			key[place] = byte(c)
			assert.Equal(t, '!' <= c && c <= '~', Storable(string(key), new(KeyBuffer)) == string(key), "%q", key)
		}
	}
}
