package measure

import (
	"fmt"
	"os"
	"slices"
)

// Servers stands in for the test that package testserver expects.
type Servers struct{ cleanups []func() }

// Close stops what was started.
func (s *Servers) Close() {
	for _, f := range slices.Backward(s.cleanups) {
		f()
	}
}

// Cleanup has Close call f.
func (s *Servers) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }

// TempDir returns a directory that lasts until Close.
func (s *Servers) TempDir() string {
	dir := Must(os.MkdirTemp("", "bench"))
	s.Cleanup(func() { Check(os.RemoveAll(dir)) })
	return dir
}

// Fatalf ends the run.
func (*Servers) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

// Skipf ends the run too: a table with a contender missing would mislead.
func (s *Servers) Skipf(format string, args ...any) { s.Fatalf(format, args...) }

// Helper does nothing.
func (*Servers) Helper() {}
