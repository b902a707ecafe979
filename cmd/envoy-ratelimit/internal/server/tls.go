package server

import (
	"crypto/tls"
	"errors"
	"fmt"

	"github.com/ratelimiter/ratelimiter/cmd/internal/store"
)

type clientTLS struct {
	Enabled    bool   `env:"TLS"`
	SkipVerify bool   `env:"TLS_SKIP_HOSTNAME_VERIFICATION"`
	CA         string `env:"TLS_CACERT"`
	Cert       string `env:"TLS_CLIENT_CERT"`
	Key        string `env:"TLS_CLIENT_KEY"`
}

// config returns nil for none. The prefix is that of the variables.
func (c clientTLS) config(prefix string) (*tls.Config, error) {
	if !c.Enabled {
		return nil, nil
	}
	config := &tls.Config{InsecureSkipVerify: c.SkipVerify} //nolint:gosec // as the operator asks
	if err := (store.TLSFiles{CA: c.CA, Cert: c.Cert, Key: c.Key}).AddTo(config); err != nil {
		return nil, fmt.Errorf("%[1]sTLS_CACERT, %[1]sTLS_CLIENT_CERT and %[1]sTLS_CLIENT_KEY: %w", prefix, err)
	}
	return config, nil
}

type serverTLS struct {
	Enabled    bool   `env:"SERVER_USE_TLS"`
	Cert       string `env:"SERVER_TLS_CERT"`
	Key        string `env:"SERVER_TLS_KEY"`
	ClientCA   string `env:"CLIENT_TLS_CACERT"`
	ClientName string `env:"CLIENT_TLS_SAN"`
}

// config returns nil for none.
func (s serverTLS) config() (*tls.Config, error) {
	switch {
	case !s.Enabled && (s.ClientCA != "" || s.ClientName != ""):
		return nil, errors.New("GRPC_CLIENT_TLS_CACERT and GRPC_CLIENT_TLS_SAN would check no client; set GRPC_SERVER_USE_TLS=true, or unset them")
	case !s.Enabled:
		return nil, nil
	case s.Cert == "":
		return nil, errors.New("GRPC_SERVER_USE_TLS needs GRPC_SERVER_TLS_CERT and GRPC_SERVER_TLS_KEY")
	case s.ClientName != "" && s.ClientCA == "":
		return nil, errors.New("GRPC_CLIENT_TLS_SAN needs GRPC_CLIENT_TLS_CACERT, or no client would be asked for a certificate")
	}
	var read tls.Config
	if err := (store.TLSFiles{CA: s.ClientCA, Cert: s.Cert, Key: s.Key}).AddTo(&read); err != nil {
		return nil, fmt.Errorf("GRPC_SERVER_TLS_CERT, GRPC_SERVER_TLS_KEY and GRPC_CLIENT_TLS_CACERT: %w", err)
	}
	config := &tls.Config{
		ClientCAs:      read.RootCAs,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return read.GetClientCertificate(nil) },
	}
	if s.ClientCA != "" {
		config.ClientAuth = tls.RequireAndVerifyClientCert
	}
	if s.ClientName != "" {
		config.VerifyConnection = func(c tls.ConnectionState) error { return c.PeerCertificates[0].VerifyHostname(s.ClientName) }
	}
	return config, nil
}
