// Package boltlog keeps a log of bytes in a bbolt file, as checksummed segments under rising
// numbers. Appending to a B-tree is many times cheaper than writing all over it.
package boltlog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"slices"

	bolt "go.etcd.io/bbolt"
)

// A segment is a little under 16 KB, so that two fill a whole number of bbolt's pages.
const segmentSize = 16<<10 - 64

var (
	headerBucket = []byte("ratelimiter")
	headerKey    = []byte("header")
	logBucket    = []byte("log")

	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// A Log is an open file. Its methods must be called by one goroutine at a time.
type Log struct {
	db     *bolt.DB
	file   *os.File // db's
	path   string   // absolute
	target string   // path, with its symbolic links resolved
	header header
	broken error // bbolt panicked, and may still hold its locks
}

// Secret is random, and the same for the life of the log.
func (l *Log) Secret() [16]byte { return l.header.Secret }

// End is the position of whatever is appended next.
func (l *Log) End() uint64 { return l.header.End }

// Size returns the length of the log, and that of the snapshot as given to the last Trim.
func (l *Log) Size() (log, snapshot int64) { return l.header.Size, l.header.SnapshotSize }

// segmentKey holds the checksum, so that a segment can be written without a copy.
func segmentKey(number uint64, segment []byte) []byte {
	key := binary.BigEndian.AppendUint64(make([]byte, 0, 12), number)
	return binary.BigEndian.AppendUint32(key, crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, segment))
}

// Append writes all of data or none, and syncs it.
func (l *Log) Append(data []byte) error {
	return l.update(func(h *header, segments *bolt.Bucket) error {
		for segment := range slices.Chunk(data, segmentSize) {
			if err := segments.Put(segmentKey(h.End, segment), segment); err != nil {
				return err
			}
			h.End++
		}
		h.Size += int64(len(data))
		return nil
	})
}

// Trim deletes all before a position that End returned, where a snapshot of the given size began.
func (l *Log) Trim(before uint64, snapshotSize int64) error {
	return l.update(func(h *header, segments *bolt.Bucket) error {
		for c := segments.Cursor(); h.Start < before; h.Start++ {
			_, segment := c.Seek(binary.BigEndian.AppendUint64(nil, h.Start))
			h.Size -= int64(len(segment))
			if err := c.Delete(); err != nil {
				return err
			}
		}
		h.SnapshotSize = snapshotSize
		return nil
	})
}

func (l *Log) update(change func(*header, *bolt.Bucket) error) error {
	var h header
	err := l.guard(func() error {
		return l.db.Update(func(tx *bolt.Tx) (err error) {
			// Not l.header: a commit whose last sync failed may have taken effect.
			if h, err = readHeader(tx); err != nil {
				return err
			}
			if err := change(&h, tx.Bucket(logBucket)); err != nil {
				return err
			}
			return tx.Bucket(headerBucket).Put(headerKey, h.encode())
		})
	})
	if err == nil {
		l.header = h
	}
	return err
}

// Read hands the log to consume in pieces. That returns how much of a piece it has used, and gets
// the rest again at the start of the next. It must not keep the slice.
func (l *Log) Read(consume func([]byte) (int, error)) error {
	return l.view(func(tx *bolt.Tx) error {
		var piece []byte
		number, c := l.header.Start, tx.Bucket(logBucket).Cursor()
		for key, segment := c.First(); key != nil; key, segment = c.Next() {
			if len(segment) > segmentSize || !bytes.Equal(key, segmentKey(number, segment)) {
				return damaged("segment %d is missing or fails its checksum", number)
			}
			piece = append(piece, segment...)
			n, err := consume(piece)
			if err != nil {
				return damaged("segment %d: %v", number, err)
			}
			piece = slices.Delete(piece, 0, n)
			number++
		}
		if number != l.header.End || len(piece) > 0 {
			return damaged("segment %d is missing", number)
		}
		return nil
	})
}

func (l *Log) view(read func(*bolt.Tx) error) error {
	return l.guard(func() error { return l.db.View(read) })
}

// Close unlocks the file.
func (l *Log) Close() error {
	if l.broken != nil {
		return errors.Join(l.broken, unlock(l.file), l.file.Close())
	}
	return l.db.Close()
}
