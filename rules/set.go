// Package rules enforces a JSON file of rate limits on HTTP requests.
//
//	{"routes": [{"route": "/api/*", "limit": 10, "interval": "1m"}]}
//
// [Load] reads a file into a [Set], [New] gives that a storage, and
// [Limiter.Handler] wraps a server in it. Every rule that matches a request
// applies, all or none, and a request that matches no rule passes. The
// ratelimiter command enforces the same files for other backends.
//
// The format is described in docs/rules.md, and by schema.json in this directory.
package rules

import (
	"bytes"

	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
)

// A Set is the rules of one file. It never changes, and holds no usage.
type Set engine.Sealed

func (s *Set) file() *rulefile.File { return engine.Open((*engine.Sealed)(s)) }

// Load reads a rule file of at most 16 MB. An error in it is reported with the
// path, the line and the remedy.
func Load(path string) (*Set, error) { return setOf(rulefile.Load(path)) }

// Parse is [Load] for a file that is in memory. Its errors begin with name.
func Parse(name string, data []byte) (*Set, error) {
	return setOf(rulefile.Read(name, bytes.NewReader(data)))
}

func setOf(file *rulefile.File, err error) (*Set, error) {
	if err != nil {
		return nil, err
	}
	return (*Set)(engine.Seal(file)), nil
}

// Names returns the name of each rule. One that has none in the file is named
// after the requests that it covers, as in "POST /login by ip".
func (s *Set) Names() []string { return s.file().Names() }

// String describes the rules in plain words.
func (s *Set) String() string { return s.file().String() }
