package store

import (
	"crypto/tls"
	"errors"
	"hash/crc32"
	"net"
	"strings"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/ratelimiter/ratelimiter/cmd/internal/cli"
	"github.com/ratelimiter/ratelimiter/storage/memcached"
)

// Memcached takes hosts, with or without a port, and the paths of sockets. config is nil for no TLS.
func Memcached(hosts []string, config *tls.Config) (Store, error) {
	var servers serverNames
	for _, server := range hosts {
		if strings.HasPrefix(server, "/") {
			servers = append(servers, &net.UnixAddr{Net: "unix", Name: server})
			continue
		}
		if server == "" || strings.ContainsAny(server, "@/?") {
			return Store{}, cli.Usage(errors.New("a memcached URL takes no password, path or options; write it like memcached://host:port[,host:port]"))
		}
		if _, _, err := net.SplitHostPort(server); err != nil {
			server += ":11211"
		}
		servers = append(servers, hostPort(server))
	}
	client := memcache.NewFromSelector(servers)
	if config != nil {
		client.DialContext = (&tls.Dialer{Config: config}).DialContext
	}
	return Store{Storage: memcached.New(client, memcached.Options{}), Kind: "memcached", Close: client.Close}, nil
}

// serverNames picks the same server for a key as memcache.ServerList. That resolves
// each name once, at the start; these are resolved by each dial.
type serverNames []net.Addr

func (s serverNames) PickServer(key string) (net.Addr, error) {
	return s[crc32.ChecksumIEEE([]byte(key))%uint32(len(s))], nil
}

func (s serverNames) Each(f func(net.Addr) error) error {
	for _, addr := range s {
		if err := f(addr); err != nil {
			return err
		}
	}
	return nil
}

type hostPort string

func (hostPort) Network() string  { return "tcp" }
func (h hostPort) String() string { return string(h) }
