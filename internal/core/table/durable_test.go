package table

import (
	"runtime"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/storage"
)

func store(t *testing.T, d *Durable, key string) {
	_, err := d.Table.Store(t.Context(), key, storage.Record{}, []byte("v"), 0)
	require.NoError(t, err)
}

func TestChangesThatAreNotSavedTakeBoundedRoom(t *testing.T) {
	d := NewDurable(1000, [16]byte{}, func() {})
	for i := range 50_000 {
		if store(t, d, strconv.Itoa(i)); i%100 != 0 {
			require.NoError(t, d.Table.Delete(t.Context(), strconv.Itoa(i)))
		}
	}
	for i := range d.changes {
		assert.Less(t, len(d.changes[i].changed), 100)
	}
	loaded := NewDurable(1000, [16]byte{}, func() {})
	_, err := loaded.Load(d.AppendChanges(nil))
	require.NoError(t, err)
	assert.Equal(t, 500, loaded.Table.Stats().Keys)
}

func TestSavedKeysNeverOutnumberTheBound(t *testing.T) {
	d := NewDurable(1, [16]byte{}, func() {})
	inShard := func(index uint8) string {
		for i := 0; ; i++ {
			if d.Table.storedKey(strconv.Itoa(i)).shard.index == index {
				return strconv.Itoa(i)
			}
		}
	}
	early, late, middle := inShard(0), inShard(maxShards-1), &d.Table.shards[100]
	store(t, d, early)

	// The late key takes the early one's place while the changes are being collected.
	middle.mu.Lock()
	changes := make(chan []byte)
	go func() { changes <- d.AppendChanges(nil) }()
	for first, collected := &d.Table.shards[0], false; !collected; runtime.Gosched() {
		first.mu.Lock()
		collected = len(d.changes[0].changed) == 0
		first.mu.Unlock()
	}
	require.NoError(t, d.Table.Delete(t.Context(), early))
	store(t, d, late)
	middle.mu.Unlock()

	loaded := NewDurable(1, [16]byte{}, func() {})
	_, err := loaded.Load(<-changes)
	require.NoError(t, err)
	assert.Equal(t, 1, loaded.Table.Stats().Keys)
}
