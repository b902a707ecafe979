package accesslog

import (
	"bytes"
	"io"
	"slices"
	"strings"
)

const (
	blockSize     = 64 << 10
	maxLineBytes  = 1 << 20
	maxShownBytes = 200
)

type lineEnd int

const (
	endOfText lineEnd = iota // there is no line
	newline
	noNewline // the last line, which may have been cut short
	tooLong   // only the start is given
)

// A lineReader splits text into lines, with one allocation for each block of them.
type lineReader struct {
	text io.Reader
	err  error // why the text ended

	number int   // of the line last returned
	offset int64 // the bytes of the lines so far, without runs of NUL

	block      string // whole lines
	hasNUL     bool   // in block
	partial    []byte // what was read after block
	discarding bool   // the rest of a line that was too long
}

// next may return an empty line that is not in the file, so that its caller can give up on an endless one.
func (l *lineReader) next() (string, lineEnd) {
	for l.block == "" {
		switch {
		case l.discarding && l.err == nil:
			l.discard()
			return "", newline
		case l.cutBlock():
		case len(l.partial) > maxLineBytes:
			start := string(l.partial[:maxShownBytes])
			l.number++
			l.offset += int64(len(l.partial))
			l.partial, l.discarding = l.partial[:0], true
			return start, tooLong
		case l.err == nil:
			l.read()
		default:
			return "", endOfText
		}
	}
	line, rest, terminated := cutByte(l.block, '\n')
	l.block = rest
	l.number++
	l.offset += int64(len(line)) + 1
	if l.hasNUL {
		// A crash leaves NULs in place of what was being written, and the next line follows them.
		whole := strings.TrimRight(line, "\x00")
		terminated = terminated && len(whole) == len(line)
		line = whole[strings.LastIndexByte(whole, 0)+1:]
	}
	if !terminated {
		return strings.TrimSpace(line), noNewline
	}
	return strings.TrimSpace(line), newline
}

// cutBlock moves the whole lines of partial to block, and reports whether there were any.
func (l *lineReader) cutBlock() bool {
	end := bytes.LastIndexByte(l.partial, '\n') + 1
	if l.err != nil {
		end = len(l.partial)
	}
	l.block = string(l.partial[:end])
	l.hasNUL = strings.IndexByte(l.block, 0) >= 0
	l.partial = slices.Delete(l.partial, 0, end)
	return end > 0
}

// read adds up to a block to partial, which it takes at most one byte past the longest line.
func (l *lineReader) read() {
	end := min(len(l.partial)+blockSize, maxLineBytes+1)
	l.partial = slices.Grow(l.partial, end-len(l.partial))
	for len(l.partial) < end && l.err == nil {
		var n int
		n, l.err = l.text.Read(l.partial[len(l.partial):end])
		l.partial = l.partial[:len(l.partial)+n]
	}
	// After logrotate's copytruncate, a file can begin with as many NULs as it had bytes.
	l.partial = slices.Delete(l.partial, 0, len(l.partial)-len(bytes.TrimLeft(l.partial, "\x00")))
}

// discard drops up to a block of the current line.
func (l *lineReader) discard() {
	l.read()
	dropped, rest, found := bytes.Cut(l.partial, []byte("\n"))
	l.offset += int64(len(dropped))
	l.partial, l.discarding = append(l.partial[:0], rest...), !found
}
