package replay

import (
	"encoding/base64"

	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/accesslog"
	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// A message is a line of a log as an engine.Message.
type message struct {
	logged *accesslog.Request
	facts  *logFacts

	client      web.Address // each rule asks for it
	clientFound bool
}

func (m *message) Lines(name string) []string {
	lines := m.logged.Header(name)
	if len(lines) == 0 && name == "Authorization" && m.logged.User != "" { // the rules read only the name
		return []string{"Basic " + base64.StdEncoding.EncodeToString([]byte(m.logged.User+":"))}
	}
	return lines
}

func (*message) BodyValues(string) ([]string, error) { return nil, nil }

func (m *message) Client(t *engine.Trust) web.Address {
	if !m.clientFound {
		m.client, m.clientFound = m.findClient(t), true
	}
	return m.client
}

func (m *message) findClient(t *engine.Trust) web.Address {
	peer, clients := web.ParseAddress(m.logged.Client), t.Direct
	switch {
	case m.logged.Client == "": // Envoy logs no peer, but appends it to X-Forwarded-For
		clients = t.Relayed
	case !peer.IP().IsValid():
		return web.NamedAddress(m.logged.Client)
	}
	forwarded := m.logged.Header(web.ForwardedFor)
	switch {
	case len(forwarded) == 0:
		m.facts.noClient = m.facts.noClient || m.logged.Client == ""
	case !clients.Trusts(peer):
		m.facts.untrustedProxy = peer.IP()
		m.facts.untrusted++
	case m.logged.Client != "":
		m.facts.trustedProxy = peer.IP()
	}
	return web.Find(clients, peer, forwarded)
}

func (m *message) Trusted(t *engine.Trust) bool {
	peer := web.ParseAddress(m.logged.Client)
	return peer.IP().IsValid() && t.Direct.Trusts(peer)
}
