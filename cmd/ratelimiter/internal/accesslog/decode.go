package accesslog

import (
	"bufio"
	"context"
	"io"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A storedReader reads a file's bytes as they are stored, until its context ends.
type storedReader struct {
	ctx    context.Context
	reader io.Reader
	count  int64
	err    error // tells a failure to read from damage to what was read
}

func (s *storedReader) Read(p []byte) (n int, err error) {
	if err = s.ctx.Err(); err == nil {
		n, err = s.reader.Read(p)
	}
	s.count += int64(n)
	if err != nil && err != io.EOF {
		s.err = err
	}
	return n, err
}

// decode undoes gzip, a byte order mark and UTF-16. It goes by content, since a pipe has no name.
func decode(stored io.Reader) (text io.Reader, err error) {
	const gzipMagic = "\x1f\x8b"
	buffered := bufio.NewReaderSize(stored, blockSize)
	text = buffered
	if start, _ := buffered.Peek(len(gzipMagic)); string(start) == gzipMagic {
		text, err = gzip.NewReader(buffered)
	}
	return transform.NewReader(text, unicode.BOMOverride(transform.Nop)), err
}
