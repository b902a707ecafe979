package waitqueue

import "github.com/ratelimiter/ratelimiter/internal/arithmetic"

// A queue's claims form a treap: a search tree by rank, which random weights keep balanced.
// Each node has the sum of the costs under it, so what lies before any rank is found in
// logarithmic time, however many priorities there are. A nil claim is the empty tree.
type node struct {
	rank
	cost int64

	left, right *claim
	sum         int64
	weight      uint32 // no child's is greater
}

// A rank is a waiter's place in every queue.
type rank struct {
	priority int
	arrival  uint64
}

func (r rank) before(other rank) bool {
	return r.priority > other.priority || r.priority == other.priority && r.arrival < other.arrival
}

func (t *claim) total() int64 {
	if t == nil {
		return 0
	}
	return t.sum
}

// withChildren returns t, with those children and their sum.
func (t *claim) withChildren(left, right *claim) *claim {
	t.left, t.right = left, right
	t.sum = arithmetic.SaturatingAdd(arithmetic.SaturatingAdd(left.total(), t.cost), right.total())
	return t
}

// insert returns the new root, as remove and merge do.
func (t *claim) insert(c *claim) *claim {
	switch {
	case t == nil || c.weight > t.weight:
		return c.withChildren(t.split(c.rank))
	case c.before(t.rank):
		return t.withChildren(t.left.insert(c), t.right)
	}
	return t.withChildren(t.left, t.right.insert(c))
}

func (t *claim) remove(c *claim) *claim {
	switch {
	case t == c:
		return merge(c.left, c.right)
	case c.before(t.rank):
		return t.withChildren(t.left.remove(c), t.right)
	}
	return t.withChildren(t.left, t.right.remove(c))
}

func (t *claim) split(at rank) (before, after *claim) {
	if t == nil {
		return nil, nil
	}
	if t.before(at) {
		before, after = t.right.split(at)
		return t.withChildren(t.left, before), after
	}
	before, after = t.left.split(at)
	return before, t.withChildren(after, t.right)
}

func merge(before, after *claim) *claim {
	switch {
	case before == nil:
		return after
	case after == nil:
		return before
	case before.weight > after.weight:
		return before.withChildren(before.left, merge(before.right, after))
	}
	return after.withChildren(merge(before, after.left), after.right)
}

func (t *claim) costBefore(r rank) (cost int64) {
	for t != nil {
		if t.before(r) {
			cost = arithmetic.SaturatingAdd(arithmetic.SaturatingAdd(cost, t.left.total()), t.cost)
			t = t.right
		} else {
			t = t.left
		}
	}
	return cost
}

// first needs a tree that is not empty.
func (t *claim) first() *claim {
	for t.left != nil {
		t = t.left
	}
	return t
}

func (t *claim) inOrder(yield func(*claim) bool) { t.walk(yield) }

func (t *claim) walk(yield func(*claim) bool) (more bool) {
	return t == nil || t.left.walk(yield) && yield(t) && t.right.walk(yield)
}
