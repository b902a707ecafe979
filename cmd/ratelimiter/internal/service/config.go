package service

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"strconv"
	"time"

	"github.com/ratelimiter/ratelimiter/cmd/internal/cli"
	"github.com/ratelimiter/ratelimiter/cmd/internal/store"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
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
	shadow, logRefusals    bool
	logDecisions, logJSON  bool
}

// AddFlags defines the flags that fill in c.
func (c *Config) AddFlags(f *flag.FlagSet) {
	f.StringVar(&c.File, "f", "", "the rule `file` (default "+DefaultFile+", or sample rules if that does not exist)")
	f.StringVar(&c.listen, "p", "127.0.0.1:4000", "the `address` to listen on; :4000 is every interface, and a bare port is loopback")
	f.StringVar(&c.mode, "mode", "", "`who` asks: default (a backend, and the default), traefik, caddy or nginx")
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
	f.StringVar(&c.probes, "probes", "", "serve /healthz, /readyz and /metrics, and nothing else, on this `address`; it needs no token")
	f.DurationVar(&c.shutdownDelay, "shutdown-delay", 0, "how long to go on serving after SIGTERM, while /readyz fails")
	f.BoolVar(&c.shadow, "shadow", false, "make every rule a shadow rule, which reports and refuses nobody")
	f.BoolVar(&c.logRefusals, "log-refusals", false, "log each refusal, with its rule, client, path and key; a flood is sampled")
	f.BoolVar(&c.logDecisions, "log-decisions", false, "log each decision, with its latency")
	f.BoolVar(&c.logJSON, "log-json", false, "log in JSON")
}

func (c *Config) validate() error {
	c.listen, c.Admin, c.probes = Address(c.listen), Address(c.Admin), Address(c.probes)
	c.mode = cmp.Or(c.mode, defaultMode)
	switch err := c.validateMode(); {
	case err != nil:
		return err
	case c.listen == "":
		return errors.New("-p needs an address, such as 127.0.0.1:4000")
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

func (c *Config) validateMode() error {
	mode := cmp.Or(c.mode, defaultMode)
	switch _, known := modes[mode]; {
	case !known:
		return fmt.Errorf("unknown -mode %q; use default, traefik, caddy or nginx", c.mode)
	case c.upstream != "" && mode != defaultMode:
		return errors.New("-upstream serves clients itself, so it takes no -mode; leave one out")
	case c.upstream != "":
		if _, err := c.upstreamURL(); err != nil {
			return fmt.Errorf("-upstream %w", err)
		}
	}
	return nil
}

// Load reads a rule file as the flags would have it enforced. With neither
// a mode nor an upstream it accepts all that a Go program could enforce.
func (c *Config) Load(path string) (*rulefile.File, error) {
	if err := c.validateMode(); err != nil {
		return nil, cli.Usage(err)
	}
	file, err := rulefile.Load(path)
	if err != nil {
		return nil, err
	}
	c.applyShadow(file)
	var errs []error
	for i := 0; i < len(file.Rules) && (c.mode != "" || c.upstream != ""); i++ {
		for _, problem := range c.problemsOf(&file.Rules[i], file) {
			errs = append(errs, fmt.Errorf("%s: the rule %q %s", path, file.Rules[i].Name, problem))
		}
	}
	const mostShown = 20
	if len(errs) > mostShown {
		errs = append(errs[:mostShown], fmt.Errorf("%s: and %d more", path, len(errs)-mostShown))
	}
	return file, errors.Join(errs...)
}

func (c *Config) applyShadow(file *rulefile.File) {
	for i := 0; i < len(file.Rules) && c.shadow; i++ {
		file.Rules[i].Shadow = true
	}
}

// problemsOf says why the service could not enforce a rule.
func (c *Config) problemsOf(rule *rulefile.Rule, file *rulefile.File) (problems []string) {
	if rule.Plans != nil && file.PlanHeader == "" {
		problems = append(problems, `has plans, but nothing chooses one; add "planFrom": "header:X-Plan"`)
	}
	if c.upstream != "" {
		return problems
	}
	if rule.CountStatus != nil {
		problems = append(problems, "has countStatus, but the "+c.mode+" mode never sees a response; use -upstream, or remove it and refund with /v1/settle")
	}
	if rule.Key.Has(rulefile.Body) {
		problems = append(problems, "has a key from the body, but the "+c.mode+" mode never sees a body; use -upstream, or give the account to /v1/take")
	}
	if rule.InFlight() {
		problems = append(problems, "is InFlight, but the "+c.mode+" mode never sees a response end; use -upstream")
	}
	return problems
}

// Address returns the value of an address flag, with loopback as the host of a bare port.
func Address(flag string) string {
	if _, err := strconv.Atoi(flag); err == nil {
		return "127.0.0.1:" + flag
	}
	return flag
}
