package accesslog

// A request keeps its whole block in memory. One that is held while
// cloneAfterBytes more are read, as in a shuffled file, is given strings of its own.
const cloneAfterBytes = 32 << 20

// A reorderBuffer takes requests in any order and gives back the earliest.
type reorderBuffer struct {
	held  []heldRequest
	free  []int // indexes in held
	bytes int   // of the lines held

	keys keyHeap

	added       int
	clonedUntil int64 // an offset in the text
}

type heldRequest struct {
	Request
	lineBytes int
	offset    int64
}

func (b *reorderBuffer) len() int { return len(b.keys) }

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
	b.keys.push(key)
	if offset-b.clonedUntil > 2*cloneAfterBytes {
		b.cloneUntil(offset - cloneAfterBytes)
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
func (b *reorderBuffer) first() sortKey { return b.keys[0] }

func (b *reorderBuffer) takeFirst(into *Request) (lineBytes int) {
	key := b.first()
	b.keys.removeFirst()
	held := &b.held[key.index]
	*into = held.Request
	b.bytes -= held.lineBytes
	b.free = append(b.free, key.index)
	return held.lineBytes
}
