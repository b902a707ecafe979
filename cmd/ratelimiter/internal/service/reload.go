package service

import (
	"context"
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
			file, err = rulefile.Read("sample", strings.NewReader(sample))
			return file, true, err
		}
	}
	file, err = s.read()
	return file, false, err
}

// read looks at the file before it reads, so that a write in between is seen later.
func (s *service) read() (*rulefile.File, error) {
	s.seen = s.stat()
	file, err := rulefile.Load(s.File)
	if errors.Is(err, syscall.EMFILE) {
		s.seen = nil // it is not the file's fault, so try again
	}
	if err != nil {
		return nil, err
	}
	if rule := file.WithUnchosenPlans(); rule != nil {
		return nil, fmt.Errorf(`%s: the rule %q has plans, but nothing chooses one; add "planFrom": "header:X-Plan"`, s.File, rule.Name)
	}
	for i := range file.Rules {
		switch rule := &file.Rules[i]; {
		case s.upstream != "":
		case rule.CountStatus != nil:
			return nil, fmt.Errorf("%s: the rule %q has countStatus, but the %s mode never sees a response; "+
				"use -upstream, or remove it and refund with /v1/settle", s.File, rule.Name, s.mode)
		case rule.Key.Has(rulefile.Body):
			return nil, fmt.Errorf("%s: the rule %q has a key from the body, but the %s mode never sees a body; "+
				"use -upstream, or have your backend give the account to /v1/take", s.File, rule.Name, s.mode)
		case rule.InFlight():
			return nil, fmt.Errorf("%s: the rule %q is InFlight, but the %s mode never sees a response end; use -upstream", s.File, rule.Name, s.mode)
		}
	}
	return file, nil
}

// stat returns nil unless there is a regular file.
func (s *service) stat() fs.FileInfo {
	if info, err := os.Stat(s.File); err == nil && info.Mode().IsRegular() {
		return info
	}
	return nil
}

func (s *service) watch(ctx context.Context) {
	changed := func() bool { return !daemon.Unchanged(s.seen, s.stat()) }
	daemon.Watch(ctx, s.Reload, changed, s.reload)
}

func (s *service) reload() {
	file, err := s.read()
	if err == nil {
		err = s.engine.Update(file)
	}
	if err != nil {
		s.metrics.reloads.WithLabelValues("error").Inc()
		s.log.Error("keeping the old rules", "error", err)
		return
	}
	s.track(file)
	s.metrics.reloads.WithLabelValues("ok").Inc()
	s.log.Info("reloaded", "file", s.File, "rules", len(file.Rules))
}

// track keeps metrics and refused keys for the rules of file, and no others.
func (s *service) track(file *rulefile.File) {
	s.metrics.limits.OnUpdate((*rules.Set)(engine.Seal(file)))
	s.metrics.rules.Set(float64(len(file.Rules)))
	s.top.KeepRulesOf(s.engine)
}
