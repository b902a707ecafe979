package boltlog

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"hash/crc32"

	bolt "go.etcd.io/bbolt"
)

// version covers the header, the segments and what is in them.
const version = 1

// A header is stored big-endian, followed by its checksum. Every version must keep the first field and the checksum.
type header struct {
	Version            uint8
	Secret             [16]byte
	Start, End         uint64 // the segments are numbered from Start to before End
	Size, SnapshotSize int64
}

func (h *header) encode() []byte {
	b, _ := binary.Append(nil, binary.BigEndian, h) // its size is fixed
	return binary.BigEndian.AppendUint32(b, crc32.Checksum(b, castagnoli))
}

func readHeader(tx *bolt.Tx) (h header, err error) {
	if tx.Bucket(headerBucket) == nil || tx.Bucket(logBucket) == nil {
		return h, damaged("it lacks the buckets of one")
	}
	b := tx.Bucket(headerBucket).Get(headerKey)
	n := len(b) - crc32.Size
	if n < 1 || binary.BigEndian.Uint32(b[n:]) != crc32.Checksum(b[:n], castagnoli) {
		return h, damaged("its header fails its checksum")
	}
	if b[0] != version {
		return h, fmt.Errorf("it has format %d and this release reads %d; upgrade, or move it away to start afresh", b[0], version)
	}
	if _, err := binary.Decode(b[:n], binary.BigEndian, &h); err != nil {
		return h, damaged("its header is too short")
	}
	return h, nil
}

func newSecret() (secret [16]byte) {
	rand.Read(secret[:])
	return secret
}

// createBuckets makes a log of a database that has never been written.
func (h *header) createBuckets(tx *bolt.Tx) error {
	if _, err := tx.CreateBucket(logBucket); err != nil {
		return err
	}
	b, err := tx.CreateBucket(headerBucket)
	if err != nil {
		return err
	}
	return b.Put(headerKey, h.encode())
}
