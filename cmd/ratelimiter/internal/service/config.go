package service

import (
	"errors"
	"flag"
	"fmt"
	"strconv"
	"time"

	"github.com/ratelimiter/ratelimiter/cmd/internal/store"
)

const (
	// DefaultFile is the rule file when there is no -f.
	DefaultFile = "./config/config.json"

	// TokenEnv is the variable that stands in for -admin-token.
	TokenEnv = "RATELIMITER_ADMIN_TOKEN"

	storageEnv = "RATELIMITER_STORAGE"
)

// A Config holds the service's flags. The exported ones apply to the subcommands too.
type Config struct {
	File, Admin, Token string

	listen, mode, upstream string
	upstreamHost           hostSource
	storage, name          string
	tls                    store.TLSFiles
	maxKeys                int
	timeout                time.Duration
	probes                 string
	shutdownDelay          time.Duration
	logDecisions, logJSON  bool
}

// AddFlags defines the flags that fill in c.
func (c *Config) AddFlags(f *flag.FlagSet) {
	f.StringVar(&c.File, "f", "", "the rule `file` (default "+DefaultFile+", or sample rules if that does not exist)")
	f.StringVar(&c.listen, "p", "127.0.0.1:4000", "the `address` to listen on; :4000 is every interface, and a bare port is loopback")
	f.StringVar(&c.mode, "mode", defaultMode, "`who` asks: default (a backend), traefik, caddy or nginx")
	f.StringVar(&c.upstream, "upstream", "", "be a reverse proxy, and pass allowed requests to this `URL`")
	f.Func("upstream-host", "`whose` Host header the backend gets: client or upstream (default: client for http://, upstream for https://)", c.upstreamHost.set)
	f.StringVar(&c.storage, "storage", "", "`where` usage is kept (default $"+storageEnv+", or else a file in the state directory):\n"+store.Forms)
	f.StringVar(&c.tls.CA, "storage-ca", "", "a PEM `file` of the authorities to trust for a rediss:// storage (default: the system's)")
	f.StringVar(&c.tls.Cert, "storage-cert", "", "a PEM `file` with the client certificate for a rediss:// storage")
	f.StringVar(&c.tls.Key, "storage-key", "", "a PEM `file` with that certificate's key")
	f.StringVar(&c.name, "name", "", "a `name` for these rules, to keep them apart from others in the same storage")
	f.IntVar(&c.maxKeys, "max-keys", 0, "the most keys that a file, memory or ristretto holds (default: the storage's own)")
	f.DurationVar(&c.timeout, "storage-timeout", 250*time.Millisecond, "how long the storage may be silent before the file's onFailure decides")
	f.StringVar(&c.Admin, "admin", "", "serve health, metrics and the JSON API on this `address`; beyond loopback it needs a token")
	f.StringVar(&c.Token, "admin-token", "", "the bearer `token` that -admin asks for (default $"+TokenEnv+")")
	f.StringVar(&c.probes, "probes", "", "serve /healthz and /readyz, and nothing else, on this `address`; it needs no token")
	f.DurationVar(&c.shutdownDelay, "shutdown-delay", 0, "how long to go on serving after SIGTERM, while /readyz fails")
	f.BoolVar(&c.logDecisions, "log-decisions", false, "log each decision, with its latency")
	f.BoolVar(&c.logJSON, "log-json", false, "log in JSON")
}

func (c *Config) validate() error {
	c.listen, c.Admin, c.probes = Address(c.listen), Address(c.Admin), Address(c.probes)
	_, known := modes[c.mode]
	switch {
	case c.listen == "":
		return errors.New("-p needs an address, such as 127.0.0.1:4000")
	case !known:
		return fmt.Errorf("unknown -mode %q; use default, traefik, caddy or nginx", c.mode)
	case c.upstream != "" && c.mode != defaultMode:
		return errors.New("-upstream serves clients itself, so it takes no -mode; leave one out")
	case c.upstreamHost != "" && c.upstream == "":
		return errors.New("-upstream-host needs -upstream")
	case c.Admin != "" && c.Token == "" && !isLoopback(c.Admin):
		return fmt.Errorf("-admin %s is beyond loopback, so it needs a token; set $%s, or use 127.0.0.1 (health checks can use -probes)", c.Admin, TokenEnv)
	case c.shutdownDelay < 0 || c.shutdownDelay > maxShutdownDelay:
		return fmt.Errorf("-shutdown-delay must be from 0s to %v, got %v", maxShutdownDelay, c.shutdownDelay)
	case c.maxKeys < 0:
		return fmt.Errorf("-max-keys must not be negative, got %d", c.maxKeys)
	case c.timeout <= 0:
		return fmt.Errorf("-storage-timeout must be positive, got %v", c.timeout)
	}
	return nil
}

// Address returns the value of an address flag, with loopback as the host of a bare port.
func Address(flag string) string {
	if _, err := strconv.Atoi(flag); err == nil {
		return "127.0.0.1:" + flag
	}
	return flag
}
