// Package accesslog reads the default access logs of web servers and load balancers, and merges them by time.
package accesslog

import (
	"context"
	"errors"
	"io"
	"slices"
)

// A Line is a place in a log.
type Line struct {
	File   string
	Number int
	Text   string // cut to 200 bytes, and not made safe for a terminal
}

// Stats describes what was read.
type Stats struct {
	Lines, Skipped int   // Lines counts all but blank ones
	FirstSkipped   *Line // in the first file that has one
	Late           int   // requests too far out of order, which were given the time of the one before
	Warnings       []string
}

const (
	batchSize  = 1024
	batchCount = 8
)

type batch struct {
	requests []Request
	read     int64
}

// Read calls each for every request in the files, in order of time. The path "-" is stdin.
// each may keep its pointer only until it returns. progress, which may be nil, is given bytes
// as stored; total is -1 if an input is a pipe. Both are called on the caller's goroutine.
//
// When ctx ends Read returns without waiting for a read of stdin. With an error, Stats is empty.
func Read(ctx context.Context, paths []string, stdin io.Reader, progress func(read, total int64), each func(*Request)) (Stats, error) {
	files, err := findFiles(paths, stdin)
	if err != nil {
		return Stats{}, err
	}
	total := totalSize(files)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	m := &merger{files: files}
	full, empty := make(chan batch, batchCount), make(chan []Request, batchCount)
	for range batchCount {
		empty <- make([]Request, 0, batchSize)
	}
	var mergeErr error
	go func() {
		defer close(full)
		defer m.close()
		mergeErr = sendBatches(ctx, m, empty, full)
	}()

	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case b, more := <-full:
			if !more && mergeErr != nil {
				return Stats{}, mergeErr
			}
			if !more {
				return m.stats(), nil
			}
			for i := range b.requests {
				each(&b.requests[i])
			}
			empty <- b.requests[:0]
			if total >= 0 {
				total = max(total, b.read) // a log in use grows
			}
			if progress != nil {
				progress(b.read, total)
			}
		}
	}
	return Stats{}, ctx.Err()
}

func sendBatches(ctx context.Context, m *merger, empty <-chan []Request, full chan<- batch) error {
	if err := m.start(ctx); err != nil {
		return err
	}
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case requests := <-empty:
			requests, err := m.appendNext(ctx, requests)
			if len(requests) == 0 {
				return err
			}
			full <- batch{requests, m.read} // has room for every batch
		}
	}
}

func findFiles(paths []string, stdin io.Reader) (files []*logFile, err error) {
	if len(paths) == 0 {
		return nil, errors.New("no log files to read")
	}
	if i := slices.Index(paths, "-"); i >= 0 && slices.Contains(paths[i+1:], "-") {
		return nil, errors.New(`standard input ("-") can be read only once`)
	}
	files = make([]*logFile, len(paths))
	for i, path := range paths {
		if files[i], err = newLogFile(path, stdin); err != nil {
			return nil, err
		}
	}
	return files, nil
}

func totalSize(files []*logFile) (total int64) {
	for _, f := range files {
		if !f.isRegular() {
			return -1
		}
		total += f.info.Size()
	}
	return total
}
