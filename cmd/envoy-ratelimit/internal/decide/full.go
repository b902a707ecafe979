package decide

import (
	"hash/maphash"
	"sync/atomic"
)

// fullKeys remembers the windows that had no room when they were last counted, so that their calls
// spend no round trip on a take that would be refused. A wrong guess changes no answer.
type fullKeys [1 << 16]atomic.Uint32

var fullSeed = maphash.MakeSeed()

func (f *fullKeys) slotOf(it *item) (slot *atomic.Uint32, mark uint32) {
	hash := maphash.String(fullSeed, it.key)
	return &f[hash%uint64(len(f))], uint32(hash>>32) | 1 // 0 is an empty slot
}

func (f *fullKeys) has(it *item) bool {
	slot, mark := f.slotOf(it)
	return slot.Load() == mark
}

func (f *fullKeys) note(it *item) {
	if slot, mark := f.slotOf(it); it.used >= int64(it.Quota.Limit) {
		slot.Store(mark)
	} else {
		slot.CompareAndSwap(mark, 0)
	}
}
