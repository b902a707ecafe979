package server

import (
	"fmt"

	"github.com/ratelimiter/ratelimiter/cmd/envoy-ratelimit/internal/config"
)

// load lists the files before it reads them, so that a write in between is seen later.
func (s *server) load() (err error) {
	defer s.updateHealth()
	var c *config.Config
	if s.loaded, err = s.listFiles(); err != nil {
		err = fmt.Errorf("%w; the limits are read from $RUNTIME_ROOT/$RUNTIME_SUBDIRECTORY/$RUNTIME_APPDIRECTORY", err)
	} else {
		c, err = config.Load(s.loaded, s.Decide.Config)
	}
	if err == nil {
		err = s.decider.SetConfig(c)
	}
	if err != nil {
		s.metrics.loadErrors.Inc()
		return err
	}
	s.metrics.loads.Inc()
	if c.Limits == 0 {
		s.log.Warn("the files have no limits, so nothing is limited", "folder", s.dir())
	}
	s.log.Info("loaded", "folder", s.dir(), "domains", len(c.Domains), "limits", c.Limits)
	return nil
}

// changed waits for two polls that agree. A file that is being written or replaced is
// often valid, and has fewer limits.
func (s *server) changed() bool {
	before := s.listed
	s.listed, _ = s.listFiles() // load reports the error
	return config.Unchanged(before, s.listed) && !config.Unchanged(s.loaded, s.listed)
}
