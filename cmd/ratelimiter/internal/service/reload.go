package service

import (
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"github.com/ratelimiter/ratelimiter/cmd/internal/daemon"
	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
	"github.com/ratelimiter/ratelimiter/rules"
)

//go:embed sample.json
var sample string

// firstRules reads the file, or the sample if none was named and the default does not exist.
func (s *service) firstRules() (file *rulefile.File, sampled bool, err error) {
	if s.File == "" {
		s.File = DefaultFile
		if _, err := os.Lstat(s.File); errors.Is(err, fs.ErrNotExist) {
			file, err = s.sampleRules()
			return file, true, err
		}
	}
	file, err = s.read()
	return file, false, err
}

func (s *service) sampleRules() (*rulefile.File, error) {
	if s.upstream != "" || s.mode != defaultMode {
		return nil, fmt.Errorf("there is no %s, and the sample rules are not for a site's traffic; name a rule file with -f", DefaultFile)
	}
	file, err := rulefile.Read("sample", strings.NewReader(sample))
	if err == nil {
		s.applyShadow(file)
	}
	return file, err
}

// read looks at the file before it reads, so that a write in between is seen later.
func (s *service) read() (*rulefile.File, error) {
	s.seen = s.stat()
	file, err := s.Load(s.File)
	if errors.Is(err, syscall.EMFILE) {
		s.seen = nil // it is not the file's fault, so try again
	}
	return file, err
}

// stat returns nil unless there is a regular file.
func (s *service) stat() fs.FileInfo {
	if info, err := os.Stat(s.File); err == nil && info.Mode().IsRegular() {
		return info
	}
	return nil
}

func (s *service) changed() bool { return !daemon.Unchanged(s.seen, s.stat()) }

func (s *service) reload() error {
	file, err := s.read()
	if err == nil {
		err = s.engine.Update(file)
	}
	if err != nil {
		s.metrics.reloads.WithLabelValues("error").Inc()
		return err
	}
	s.track(file)
	s.metrics.reloads.WithLabelValues("ok").Inc()
	s.log.Info("reloaded", "file", s.File, "rules", len(file.Rules))
	return nil
}

// track keeps metrics and refused keys for the rules of file, and no others.
func (s *service) track(file *rulefile.File) {
	s.metrics.limits.OnUpdate((*rules.Set)(engine.Seal(file)))
	s.metrics.rules.Set(float64(len(file.Rules)))
	s.top.KeepRulesOf(s.engine)
}
