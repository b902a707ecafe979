package accesslog

import "slices"

const (
	// maxInsertDistance bounds the search for a request's place in the sorted list.
	maxInsertDistance = 64
	// A request keeps its whole block in memory. One that is held while
	// cloneAfterBytes more are read, as in a shuffled file, is given strings of its own.
	cloneAfterBytes = 32 << 20
)

// A reorderBuffer takes requests in any order and gives back the earliest.
// Most are nearly in order, and never pay for the heap.
type reorderBuffer struct {
	held  []heldRequest
	free  []int // indexes in held
	bytes int   // of the lines held

	sorted  []sortKey // from start on
	start   int
	distant keyHeap

	added       int
	clonedUntil int64 // an offset in the text
}

type heldRequest struct {
	Request
	lineBytes int
	offset    int64
}

func (b *reorderBuffer) len() int { return len(b.held) - len(b.free) }

func (b *reorderBuffer) add(r *Request, lineBytes int, offset int64) {
	if len(b.free) == 0 {
		if len(b.held) == cap(b.held) { // append's small steps would copy it five times over, for each file
			b.held = append(make([]heldRequest, 0, max(2*len(b.held), 16)), b.held...)
		}
		b.free, b.held = append(b.free, len(b.held)), append(b.held, heldRequest{})
	}
	key := sortKey{r.Time, b.added, b.free[len(b.free)-1]}
	b.free = b.free[:len(b.free)-1]
	held := &b.held[key.index]
	held.Request, held.lineBytes, held.offset = *r, lineBytes, offset
	b.added++
	b.bytes += lineBytes
	b.insert(key)
	if offset-b.clonedUntil > 2*cloneAfterBytes {
		b.cloneUntil(offset - cloneAfterBytes)
	}
}

func (b *reorderBuffer) insert(key sortKey) {
	if b.start > len(b.sorted)/2 {
		b.sorted, b.start = slices.Delete(b.sorted, 0, b.start), 0
	}
	i := len(b.sorted)
	if limit := i - maxInsertDistance; limit >= b.start && key.before(b.sorted[limit]) {
		b.distant.push(key)
		return
	}
	b.sorted = append(b.sorted, key)
	for ; i > b.start && key.before(b.sorted[i-1]); i-- {
		b.sorted[i], b.sorted[i-1] = b.sorted[i-1], key
	}
}

func (b *reorderBuffer) cloneUntil(offset int64) {
	for i := range b.held {
		if held := &b.held[i]; held.offset > b.clonedUntil && held.offset <= offset {
			held.cloneStrings()
		}
	}
	b.clonedUntil = offset
}

// first needs a buffer that is not empty, as does takeFirst.
func (b *reorderBuffer) first() (key sortKey, isDistant bool) {
	if b.start == len(b.sorted) || len(b.distant) > 0 && b.distant[0].before(b.sorted[b.start]) {
		return b.distant[0], true
	}
	return b.sorted[b.start], false
}

func (b *reorderBuffer) takeFirst(into *Request) (lineBytes int) {
	key, isDistant := b.first()
	if isDistant {
		b.distant.removeFirst()
	} else {
		b.start++
	}
	held := &b.held[key.index]
	*into = held.Request
	b.bytes -= held.lineBytes
	b.free = append(b.free, key.index)
	return held.lineBytes
}
