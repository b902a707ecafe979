package redisstore

import (
	"errors"
	"fmt"
	"net"
	"regexp"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimiter/ratelimiter/internal/core/shared"
)

// commands are all that the storage runs, as an ACL rule.
const commands = "+eval +evalsha +time +get +mget +getrange +exists +set +append +pttl +pexpire +persist +del"

// Each version of Redis and Valkey words these in its own way.
var (
	forbidden    = regexp.MustCompile(`NOPERM|ACL failure|no permissions|user executing the script can't`)
	unknown      = regexp.MustCompile(`(?i)unknown (redis |valkey )?command|syntax error|non deterministic`)
	refusedLogin = regexp.MustCompile(`NOAUTH|WRONGPASS|invalid password|without any password configured|unauthenticated`)
	noDatabase   = regexp.MustCompile(`DB index is out of range|SELECT is not allowed`)

	// Redis refuses a script for these only before its first write.
	refusedWrite = regexp.MustCompile(`\b(OOM|READONLY|MISCONF|NOREPLICAS) `)
	refusedAll   = regexp.MustCompile(`^(LOADING|CLUSTERDOWN|MASTERDOWN|BUSY|TRYAGAIN) `)
)

// explain takes the result of every command. It tells a server that can never work from one that
// is out and adds the remedy, and it marks the errors after which nothing can have been written.
func (s *Storage) explain(err error) error {
	if err == nil {
		if !s.hasServed.Load() {
			s.hasServed.Store(true)
		}
		return nil
	}
	if _, fromServer := errors.AsType[redis.Error](err); !fromServer {
		// Redis hangs up after it refuses a long command for a missing login, which the next call may find.
		if refusal := s.misconfiguration.Load(); refusal != nil && !s.hasServed.Load() {
			return *refusal
		}
		if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" || errors.Is(err, redis.ErrPoolTimeout) {
			return shared.NotWritten(err)
		}
		return err
	}
	switch text := err.Error(); {
	case forbidden.MatchString(text):
		return fmt.Errorf("redisstore: %w: the Redis user lacks a right (%w); give it the keys under the prefix, and %s", errors.ErrUnsupported, err, commands)
	case unknown.MatchString(text):
		return fmt.Errorf("redisstore: %w: the server lacks a command (%w); use Redis 6.2 or later or Valkey, with none of these renamed: %s", errors.ErrUnsupported, err, commands)
	case refusedLogin.MatchString(text):
		return s.misconfigured(err, "correct the user's name and password")
	case noDatabase.MatchString(text):
		return s.misconfigured(err, "choose a database that the server has")
	case refusedWrite.MatchString(text):
		return shared.Refused(err)
	case refusedAll.MatchString(text):
		return shared.NotWritten(err)
	}
	return err
}

// misconfigured is an outage once the server has served, so that its password can be changed.
func (s *Storage) misconfigured(err error, remedy string) error {
	if s.hasServed.Load() {
		return shared.NotWritten(err)
	}
	err = fmt.Errorf("redisstore: %w: %w; %s", errors.ErrUnsupported, err, remedy)
	s.misconfiguration.Store(&err)
	return err
}

// misrouted reports whether a call went where its keys are not, so that nothing ran.
func misrouted(err error) bool {
	return redis.HasErrorPrefix(err, "CROSSSLOT") || redis.HasErrorPrefix(err, "MOVED") || redis.HasErrorPrefix(err, "ASK")
}
