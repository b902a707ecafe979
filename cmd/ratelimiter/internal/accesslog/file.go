package accesslog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
)

const (
	// A file is refused if it has no line in a known format within either of these.
	maxUnknownLines = 10_000
	maxUnknownBytes = 16 << 20

	// maxHeldBytes bounds the reorder buffer of a file whose lines are very long.
	maxHeldBytes = 64 << 20
)

// A logFile is one of the inputs.
type logFile struct {
	name  string
	info  os.FileInfo // nil for standard input
	stdin io.Reader

	reading *reading // nil before open and after close
	stats   Stats    // since open
}

// reading holds all that takes memory.
type reading struct {
	file     *os.File // nil for standard input
	stored   storedReader
	reported int64 // of stored.count
	lines    lineReader
	ended    bool

	parser      parser
	knownFormat bool
	buffer      reorderBuffer
}

func newLogFile(path string, stdin io.Reader) (*logFile, error) {
	if path == "-" {
		return &logFile{name: "standard input", stdin: stdin}, nil
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, errors.Unwrap(err))
	}
	if info.IsDir() {
		return nil, fmt.Errorf("%s is a directory: name the log files in it", path)
	}
	return &logFile{name: path, info: info}, nil
}

// isRegular is false for a pipe, which has no size and can be read only once.
func (f *logFile) isRegular() bool { return f.info != nil && f.info.Mode().IsRegular() }

func (f *logFile) open(ctx context.Context) error {
	r := &reading{stored: storedReader{ctx: ctx, reader: f.stdin}}
	f.reading, f.stats = r, Stats{}
	if f.info != nil {
		var err error
		if r.file, err = os.Open(f.name); err != nil {
			return err
		}
		if info, err := r.file.Stat(); err == nil && f.isRegular() && !os.SameFile(info, f.info) {
			return fmt.Errorf("%s was rotated or replaced while the logs were being read", f.name)
		}
		r.stored.reader = r.file
	}
	r.lines.text, r.lines.err = decode(&r.stored)
	return nil
}

func (f *logFile) close() {
	if f.reading != nil {
		_ = f.reading.file.Close() // harmless if it is nil or closed
		f.reading = nil
	}
}

// fill reads until so many requests are held, or the file ends.
func (f *logFile) fill(requests int) error {
	r := f.reading
	for !r.ended && r.buffer.len() < requests && r.buffer.bytes < maxHeldBytes {
		line, end := r.lines.next()
		if end == endOfText {
			return f.finish()
		}
		if line != "" {
			f.addLine(line, end)
		}
		switch {
		case r.knownFormat:
		case f.stats.Lines >= maxUnknownLines:
			return f.unreadable("none of its first 10,000 lines is readable")
		case r.lines.offset > maxUnknownBytes:
			return f.unreadable("no line in its first 16 MB is readable")
		}
	}
	return nil
}

func (f *logFile) addLine(line string, end lineEnd) {
	r := f.reading
	f.stats.Lines++
	var request Request
	result := unknownFormat
	if end != tooLong {
		result = r.parser.parse(line, end == newline, &request)
	}
	r.knownFormat = r.knownFormat || result != unknownFormat
	if result == hasRequest {
		r.buffer.add(&request, len(line), r.lines.offset)
		return
	}
	f.stats.Skipped++
	if f.stats.FirstSkipped == nil {
		f.stats.FirstSkipped = &Line{f.name, r.lines.number, strings.Clone(line[:min(len(line), maxShownBytes)])}
	}
}

// finish gives up the descriptor and the decoder at once, since many small files may be waiting their turn.
func (f *logFile) finish() error {
	r := f.reading
	endErr := r.lines.err
	_ = r.file.Close() // harmless if it is nil
	r.ended, r.lines = true, lineReader{}
	switch {
	case r.stored.failed():
		return fmt.Errorf("%s: %w", f.name, r.stored.err)
	case f.stats.Lines > 0 && !r.knownFormat:
		return f.unreadable("none of its lines is readable")
	case errors.Is(endErr, io.ErrUnexpectedEOF):
		f.warn("is cut short: the rest of its gzip data is missing")
	case !errors.Is(endErr, io.EOF):
		f.warn("is damaged, and was read as far as possible: " + endErr.Error())
	case f.stats.Lines == 0:
		f.warn("is empty")
	case f.stats.Lines == f.stats.Skipped:
		f.warn("has no valid HTTP request")
	}
	return nil
}

func (f *logFile) warn(problem string) {
	f.stats.Warnings = append(f.stats.Warnings, f.name+" "+problem)
}

func (f *logFile) unreadable(problem string) error {
	if first := f.stats.FirstSkipped; first != nil {
		problem += fmt.Sprintf(" (line %d is %.80q)", first.Number, first.Text)
	}
	return fmt.Errorf("%s: %s; the formats are %s, plain or in gzip", f.name, problem, formatNames)
}
