package top

import "math"

const (
	budgetBytes   = 8 << 20 // for each class of key
	maxShortKey   = 512
	bytesPerEntry = 320 // beside its key: the entry, the spare room of its list, and its rule's share
)

// A budget is the bytes that keys take. Long keys have one of their own, so that a flood of them hides no others.
type budget [2]int

func classOf(key string) int {
	if len(key) > maxShortKey {
		return 1
	}
	return 0
}

func sizeOf(key string) int { return bytesPerEntry + len(key) }

func (b *budget) spend(key string)   { b[classOf(key)] += sizeOf(key) }
func (b *budget) release(key string) { b[classOf(key)] -= sizeOf(key) }

// admits keeps the second half of the budget for ever higher counts, from 1 up to 1024. So a flood
// over thousands of rules leaves room for a real offender under another.
func (b *budget) admits(e *entry) bool {
	full := float64(b[classOf(e.key)]+sizeOf(e.key)) / budgetBytes
	return full <= 0.5 || full <= 1 && (e.manual || e.count >= math.Exp2(20*(full-0.5)))
}
