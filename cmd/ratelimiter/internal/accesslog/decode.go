package accesslog

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"unicode/utf8"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A storedReader reads a file's bytes as they are stored, until its context ends.
type storedReader struct {
	ctx    context.Context
	reader io.Reader
	count  int64
	err    error // kept, since a terminal reports its end only once
}

func (s *storedReader) Read(p []byte) (n int, err error) {
	s.err = cmp.Or(s.err, s.ctx.Err())
	if s.err == nil {
		n, s.err = s.reader.Read(p)
	}
	s.count += int64(n)
	return n, s.err
}

// failed tells a failure to read from damage to what was read.
func (s *storedReader) failed() bool { return s.err != nil && !errors.Is(s.err, io.EOF) }

// decode undoes gzip, a byte order mark and UTF-16. It goes by content, since a pipe has no name.
func decode(stored io.Reader) (io.Reader, error) {
	const gzipMagic = "\x1f\x8b"
	text := bufio.NewReaderSize(stored, blockSize/2) // smaller than a block, which then bypasses it
	if start, _ := text.Peek(len(gzipMagic)); string(start) == gzipMagic {
		unzipped, err := gzip.NewReader(text)
		if err != nil {
			return nil, err
		}
		text = bufio.NewReader(unzipped)
	}
	// The decoder copies everything twice, even if it finds no mark.
	if start, _ := text.Peek(1); len(start) == 1 && start[0] < utf8.RuneSelf {
		return text, nil
	}
	return transform.NewReader(text, unicode.BOMOverride(transform.Nop)), nil
}
