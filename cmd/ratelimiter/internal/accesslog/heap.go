package accesslog

// A sortKey stands for a request or a file, which its index finds.
type sortKey struct {
	time  int64
	order int // breaks ties
	index int
}

func (k sortKey) before(other sortKey) bool {
	return k.time < other.time || k.time == other.time && k.order < other.order
}

// A keyHeap has its earliest key first. container/heap would allocate for each key.
type keyHeap []sortKey

func (h *keyHeap) push(key sortKey) {
	*h = append(*h, key)
	keys := *h
	for i := len(keys) - 1; i > 0 && key.before(keys[(i-1)/2]); i = (i - 1) / 2 {
		keys[i], keys[(i-1)/2] = keys[(i-1)/2], key
	}
}

func (h *keyHeap) removeFirst() {
	keys, last := *h, len(*h)-1
	*h = keys[:last]
	if last > 0 {
		h.replaceFirst(keys[last])
	}
}

func (h *keyHeap) replaceFirst(key sortKey) {
	keys, i := *h, 0
	for child := 1; child < len(keys); child = 2*i + 1 {
		if child+1 < len(keys) && keys[child+1].before(keys[child]) {
			child++
		}
		if !keys[child].before(key) {
			break
		}
		keys[i], i = keys[child], child
	}
	keys[i] = key
}
