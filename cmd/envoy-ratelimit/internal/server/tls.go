package server

import (
	"crypto/tls"

	"github.com/ratelimiter/ratelimiter/cmd/internal/store"
)

// clientTLS returns nil unless the variable is true. The names of the others begin with its own.
func (e *environment) clientTLS(name string) *tls.Config {
	if !e.boolean(name) {
		return nil
	}
	config := &tls.Config{InsecureSkipVerify: e.boolean(name + "_SKIP_HOSTNAME_VERIFICATION")} //nolint:gosec // as the operator asks
	files := store.TLSFiles{CA: e.text(name+"_CACERT", ""), Cert: e.text(name+"_CLIENT_CERT", ""), Key: e.text(name+"_CLIENT_KEY", "")}
	if err := files.AddTo(config); err != nil {
		e.fail("%[1]s_CACERT, %[1]s_CLIENT_CERT and %[1]s_CLIENT_KEY: %w", name, err)
	}
	return config
}

// grpcTLS returns nil for none.
func (e *environment) grpcTLS() *tls.Config {
	files := store.TLSFiles{CA: e.text("GRPC_CLIENT_TLS_CACERT", ""), Cert: e.text("GRPC_SERVER_TLS_CERT", ""), Key: e.text("GRPC_SERVER_TLS_KEY", "")}
	clientName := e.text("GRPC_CLIENT_TLS_SAN", "")
	switch {
	case !e.boolean("GRPC_SERVER_USE_TLS"):
		if files.CA != "" || clientName != "" {
			e.fail("GRPC_CLIENT_TLS_CACERT and GRPC_CLIENT_TLS_SAN would check no client; set GRPC_SERVER_USE_TLS=true, or unset them")
		}
		return nil
	case files.Cert == "":
		e.fail("GRPC_SERVER_USE_TLS needs GRPC_SERVER_TLS_CERT and GRPC_SERVER_TLS_KEY")
	case clientName != "" && files.CA == "":
		e.fail("GRPC_CLIENT_TLS_SAN needs GRPC_CLIENT_TLS_CACERT, or no client would be asked for a certificate")
	}
	var read tls.Config
	if err := files.AddTo(&read); err != nil {
		e.fail("GRPC_SERVER_TLS_CERT, GRPC_SERVER_TLS_KEY and GRPC_CLIENT_TLS_CACERT: %w", err)
	}
	config := &tls.Config{
		ClientCAs:      read.RootCAs,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return read.GetClientCertificate(nil) },
	}
	if files.CA != "" {
		config.ClientAuth = tls.RequireAndVerifyClientCert
	}
	if clientName != "" {
		config.VerifyConnection = func(s tls.ConnectionState) error { return s.PeerCertificates[0].VerifyHostname(clientName) }
	}
	return config
}
