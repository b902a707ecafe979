package service

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/redis/go-redis/v9"
)

var errRedisURL = misuse{errors.New("the Redis URL is not valid; check its options, percent-encode its password, and write it like one of\n" + storageForms)}

// redisClient takes a URL in two parts, the first in lower case.
func redisClient(scheme, rest string, files tlsFiles) (redis.UniversalClient, error) {
	base, form, _ := strings.Cut(scheme, "+")
	if scheme == "redis+unix" || scheme == "unix" {
		base, form = "unix", ""
	} else if base != "redis" && base != "rediss" {
		return nil, errUnknownStorage
	}
	switch url := base + "://" + rest; form {
	case "":
		opts, err := redis.ParseURL(url)
		if err != nil {
			return nil, errRedisURL
		}
		if err := files.addTo(opts.TLSConfig); err != nil {
			return nil, err
		}
		return redis.NewClient(opts), nil

	case "cluster":
		opts, err := redis.ParseClusterURL(url)
		if err != nil {
			return nil, errRedisURL
		}
		if err := files.addTo(opts.TLSConfig); err != nil {
			return nil, err
		}
		return redis.NewClusterClient(opts), nil

	case "sentinel":
		opts, err := redis.ParseFailoverURL(url)
		if err != nil || opts.RouteByLatency || opts.RouteRandomly || opts.ReplicaOnly { // a limiter writes, so it needs the master
			return nil, errRedisURL
		}
		if opts.MasterName == "" {
			return nil, misuse{errors.New("a Sentinel URL needs the master's name, as in redis+sentinel://host:26379?master_name=main")}
		}
		if opts.TLSConfig != nil {
			opts.TLSConfig.ServerName = "" // each sentinel and the master has its own
		}
		if err := files.addTo(opts.TLSConfig); err != nil {
			return nil, err
		}
		return redis.NewFailoverClient(opts), nil
	}
	return nil, errUnknownStorage
}

// tlsFiles are the paths of PEM files. Any may be empty.
type tlsFiles struct{ ca, cert, key string }

// addTo may be given nil only if there are no files.
func (f tlsFiles) addTo(config *tls.Config) error {
	if (f.cert == "") != (f.key == "") {
		return misuse{errors.New("-storage-cert and -storage-key go together")}
	}
	if f.ca != "" {
		pem, err := os.ReadFile(f.ca)
		if err != nil {
			return fmt.Errorf("-storage-ca: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return fmt.Errorf("-storage-ca: %s holds no certificate in PEM form", f.ca)
		}
	}
	if f.cert == "" {
		return nil
	}
	// It is read for each connection, so that a renewed one needs no restart.
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		cert, err := tls.LoadX509KeyPair(f.cert, f.key)
		if err != nil {
			return nil, fmt.Errorf("-storage-cert and -storage-key: %w", err)
		}
		return &cert, nil
	}
	_, err := config.GetClientCertificate(nil)
	return err
}
