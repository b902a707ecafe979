package accesslog

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
)

const (
	// Each file is put in order within maxWindow requests. When many files overlap
	// in time they share totalWindow, down to minWindow each.
	maxWindow   = 32 << 10
	minWindow   = 1 << 10
	totalWindow = 16 * maxWindow

	// maxWaitingBytes is how much may stay in memory, once a file's first time is known, to save reading it again.
	maxWaitingBytes = 16 << 20
)

// A merger gives the requests of several files in order of time.
type merger struct {
	files []*logFile
	next  keyHeap // the time of each file's next request

	started  []bool // by index in files
	overlap  int    // the files that have started and not ended
	window   int
	lastTime int64
	late     int
	read     int64 // bytes as stored
}

// start finds each file's first time. That is the earliest in its first window, which
// need not be on its first line, so a file can stay closed until exactly then.
func (m *merger) start(ctx context.Context) error {
	var firsts []sortKey
	var waitingBytes int
	for i, f := range m.files {
		if err := f.open(ctx); err != nil {
			return err
		}
		if err := f.fill(maxWindow); err != nil {
			return err
		}
		buffer := &f.reading.buffer
		if buffer.len() == 0 {
			m.read += f.reading.stored.count
			f.close()
			continue
		}
		first := buffer.first()
		firsts = append(firsts, sortKey{time: first.time, index: i})
		if f.isRegular() && waitingBytes >= maxWaitingBytes {
			f.close()
		}
		waitingBytes = min(waitingBytes+buffer.bytes, maxWaitingBytes)
	}
	if len(firsts) == 0 {
		return m.noRequests()
	}
	// Where a rotation fell within one second, the older file goes first, however they were listed.
	slices.SortStableFunc(firsts, func(a, b sortKey) int { return cmp.Compare(a.time, b.time) })
	for order, first := range firsts {
		m.next.push(sortKey{first.time, order, first.index})
	}
	m.started = make([]bool, len(m.files))
	return nil
}

func (m *merger) noRequests() error {
	warnings := m.stats().Warnings
	return fmt.Errorf("no requests to read: %s", strings.Join(warnings[:min(len(warnings), 3)], "; "))
}

// appendNext fills batch to its capacity, or less if the lines are long. It adds nothing only at the end.
func (m *merger) appendNext(ctx context.Context, batch []Request) ([]Request, error) {
	for bytes := 0; len(m.next) > 0 && len(batch) < cap(batch) && bytes < maxLineBytes; {
		key := m.next[0]
		f := m.files[key.index]
		if m.started[key.index] {
			batch = batch[:len(batch)+1]
			bytes += m.take(f, &batch[len(batch)-1])
		} else if err := m.startFile(ctx, key.index); err != nil {
			return nil, err
		}
		if err := m.advance(f, key); err != nil {
			return nil, err
		}
	}
	return batch, nil
}

func (m *merger) startFile(ctx context.Context, index int) error {
	m.started[index] = true
	m.setOverlap(m.overlap + 1)
	if f := m.files[index]; f.reading == nil {
		return f.open(ctx)
	}
	return nil
}

func (m *merger) setOverlap(files int) {
	m.overlap, m.window = files, min(max(totalWindow/max(files, 1), minWindow), maxWindow)
}

func (m *merger) take(f *logFile, into *Request) (lineBytes int) {
	lineBytes = f.reading.buffer.takeFirst(into)
	if into.Time < m.lastTime {
		into.Time = m.lastTime
		m.late++
	}
	m.lastTime = into.Time
	return lineBytes
}

// advance moves f, which is first in the heap, to the place of its next request.
func (m *merger) advance(f *logFile, key sortKey) error {
	if err := f.fill(m.window); err != nil {
		return err
	}
	r := f.reading
	m.read += r.stored.count - r.reported
	r.reported = r.stored.count
	if r.buffer.len() == 0 {
		f.close()
		m.next.removeFirst()
		m.setOverlap(m.overlap - 1)
		return nil
	}
	first := r.buffer.first()
	key.time = first.time
	m.next.replaceFirst(key)
	return nil
}

func (m *merger) stats() Stats {
	total := Stats{Late: m.late}
	for _, f := range m.files {
		total.Lines += f.stats.Lines
		total.Skipped += f.stats.Skipped
		total.FirstSkipped = cmp.Or(total.FirstSkipped, f.stats.FirstSkipped)
		total.Warnings = append(total.Warnings, f.stats.Warnings...)
	}
	return total
}

func (m *merger) close() {
	for _, f := range m.files {
		f.close()
	}
}
