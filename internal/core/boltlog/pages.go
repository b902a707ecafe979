package boltlog

import (
	"bytes"
	"encoding/binary"
	"hash/fnv"
	"math"
	"os"
)

// bbolt has checksums only on its two meta pages, and believes all others. A wrong number in one
// can make it loop for ever, allocate without bound, or write over live data, and its own
// Tx.Check is as trusting. No recover helps with those. So this file checks the structure first,
// by plain reads. The layout is version 2 of bbolt's format, which bbolt has just confirmed.
const (
	pageHeaderSize   = 16 // id, flags, count, overflow
	elementSize      = 16
	bucketHeaderSize = 16 // root page, sequence
	metaSize         = 56 // without its checksum

	branchPage   = 0x01
	leafPage     = 0x02
	freelistPage = 0x10
	bucketLeaf   = 0x01

	deepest = 64
)

var native = binary.NativeEndian

type pageChecker struct {
	file     *os.File
	pageSize uint64
	claimed  []bool // for each page, whether it has been found in use or free
}

// checkPages makes sure that each page is used once or is free, and that nothing points outside its page.
func checkPages(file *os.File, pageSize int) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	c := pageChecker{file: file, pageSize: uint64(pageSize)}
	meta, err := c.newestMeta()
	if err != nil {
		return err
	}
	root, freelist, pages := native.Uint64(meta[16:]), native.Uint64(meta[32:]), native.Uint64(meta[40:])
	if pages < firstPages || pages > uint64(info.Size())/c.pageSize {
		return damaged("it has been cut short")
	}
	c.claimed = make([]bool, pages)
	c.claimed[0], c.claimed[1] = true, true
	if err := c.checkFreelist(freelist); err != nil {
		return err
	}
	if _, err := c.checkTree(root, 0); err != nil {
		return err
	}
	for id, claimed := range c.claimed {
		if !claimed {
			return badPage(uint64(id))
		}
	}
	return nil
}

func badPage(id uint64) error { return damaged("page %d is not valid", id) }

// newestMeta wants both to be whole. bbolt would quietly go back to the older, and lose a write.
func (c *pageChecker) newestMeta() (newest []byte, _ error) {
	for id := range uint64(2) {
		meta := make([]byte, metaSize+8)
		if _, err := c.file.ReadAt(meta, int64(id*c.pageSize+pageHeaderSize)); err != nil {
			return nil, err
		}
		sum := fnv.New64a()
		sum.Write(meta[:metaSize])
		if sum.Sum64() != native.Uint64(meta[metaSize:]) || c.pageSize < pageHeaderSize+metaSize {
			return nil, badPage(id)
		}
		if newest == nil || native.Uint64(meta[48:]) > native.Uint64(newest[48:]) {
			newest = meta
		}
	}
	return newest, nil
}

func (c *pageChecker) claim(id uint64) bool {
	if id >= uint64(len(c.claimed)) || c.claimed[id] {
		return false
	}
	c.claimed[id] = true
	return true
}

// read claims a page and those that it overflows into.
func (c *pageChecker) read(id uint64) ([]byte, error) {
	if !c.claim(id) {
		return nil, badPage(id)
	}
	head := make([]byte, pageHeaderSize)
	if _, err := c.file.ReadAt(head, int64(id*c.pageSize)); err != nil {
		return nil, err
	}
	pages := 1 + uint64(native.Uint32(head[12:]))
	if native.Uint64(head) != id || pages*c.pageSize > math.MaxInt {
		return nil, badPage(id)
	}
	for i := uint64(1); i < pages; i++ {
		if !c.claim(id + i) {
			return nil, badPage(id)
		}
	}
	page := make([]byte, pages*c.pageSize)
	_, err := c.file.ReadAt(page, int64(id*c.pageSize))
	return page, err
}

func (c *pageChecker) checkFreelist(id uint64) error {
	page, err := c.read(id)
	if err != nil {
		return err
	}
	count, ids := uint64(native.Uint16(page[10:])), page[pageHeaderSize:]
	if count == math.MaxUint16 { // the true count comes first
		count, ids = native.Uint64(ids), ids[8:]
	}
	if native.Uint16(page[8:]) != freelistPage || count > uint64(len(ids)/8) {
		return badPage(id)
	}
	for i := range count {
		if !c.claim(native.Uint64(ids[8*i:])) {
			return badPage(id)
		}
	}
	return nil
}

func (c *pageChecker) checkTree(id uint64, depth int) (firstKey []byte, _ error) {
	page, err := c.read(id)
	if err != nil {
		return nil, err
	}
	return c.checkNode(id, page, depth)
}

// checkNode checks a branch or a leaf, which is page id or lies inline in it.
func (c *pageChecker) checkNode(id uint64, node []byte, depth int) (firstKey []byte, _ error) {
	flags, count := native.Uint16(node[8:]), int(native.Uint16(node[10:]))
	if flags != leafPage && (flags != branchPage || count == 0) || pageHeaderSize+count*elementSize > len(node) || depth > deepest {
		return nil, badPage(id)
	}
	for i := range count {
		element := node[pageHeaderSize+i*elementSize:]
		field := func(n int) uint64 { return uint64(native.Uint32(element[4*n:])) }
		start, keySize, valueSize := field(0), field(1), uint64(0)
		if flags == leafPage {
			start, keySize, valueSize = field(1), field(2), field(3)
		}
		if keySize == 0 || start+keySize+valueSize > uint64(len(element)) {
			return nil, badPage(id)
		}
		key, value := element[start:][:keySize], element[start+keySize:][:valueSize]
		if i == 0 {
			firstKey = key
		}

		var err error
		switch {
		case flags == branchPage:
			var childKey []byte
			if childKey, err = c.checkTree(native.Uint64(element[8:]), depth+1); err == nil && !bytes.Equal(childKey, key) {
				err = badPage(id)
			}
		case field(0)&bucketLeaf != 0:
			err = c.checkBucket(id, value, depth+1)
		}
		if err != nil {
			return nil, err
		}
	}
	return firstKey, nil
}

func (c *pageChecker) checkBucket(id uint64, bucket []byte, depth int) (err error) {
	switch {
	case len(bucket) >= bucketHeaderSize && native.Uint64(bucket) != 0:
		_, err = c.checkTree(native.Uint64(bucket), depth)
	case len(bucket) >= bucketHeaderSize+pageHeaderSize && native.Uint16(bucket[bucketHeaderSize+8:]) == leafPage:
		_, err = c.checkNode(id, bucket[bucketHeaderSize:], depth)
	default:
		err = badPage(id)
	}
	return err
}
