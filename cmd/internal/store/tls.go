package store

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"

	"github.com/ratelimiter/ratelimiter/cmd/internal/cli"
)

// TLSFiles are the paths of PEM files. Any may be empty.
type TLSFiles struct{ CA, Cert, Key string }

// AddTo sets a client's authorities and certificate. It may be given nil only if there are no files.
func (f TLSFiles) AddTo(config *tls.Config) error {
	if (f.Cert == "") != (f.Key == "") {
		return cli.Usage(errors.New("a certificate and its key go together"))
	}
	if f.CA != "" {
		pem, err := os.ReadFile(f.CA)
		if err != nil {
			return fmt.Errorf("the authorities' file: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return fmt.Errorf("the authorities' file %s holds no certificate in PEM form", f.CA)
		}
	}
	if f.Cert == "" {
		return nil
	}
	// It is read for each connection, so that a renewed one needs no restart.
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		cert, err := tls.LoadX509KeyPair(f.Cert, f.Key)
		if err != nil {
			return nil, fmt.Errorf("the certificate %s and its key %s: %w", f.Cert, f.Key, err)
		}
		return &cert, nil
	}
	_, err := config.GetClientCertificate(nil)
	return err
}
