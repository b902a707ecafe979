//go:build unix

package main

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
)

func TestWhoseHostTheBackendGets(t *testing.T) {
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Host) })
	plain, secure := httptest.NewServer(echo), httptest.NewTLSServer(echo)
	defer plain.Close()
	defer secure.Close()
	authority := write(t, "ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})))
	host := func(flags ...string) string {
		s := servicetest.Start(t, "{}", append([]string{"env", "SSL_CERT_FILE=" + authority, binary}, flags...)...)
		return servicetest.Ask(t, "GET", s.URL, "", "Host: site.example:8080").Body
	}
	assert.Equal(t, "site.example:8080", host("-upstream", plain.URL))
	assert.Equal(t, plain.Listener.Addr().String(), host("-upstream", plain.URL, "-upstream-host=upstream"))
	if runtime.GOOS == "darwin" {
		t.Skip("macOS ignores SSL_CERT_FILE")
	}
	assert.Equal(t, secure.Listener.Addr().String(), host("-upstream", secure.URL))
	assert.Equal(t, "site.example:8080", host("-upstream", secure.URL, "-upstream-host=client"))
}

func TestAClientsHostDoesNotSteerAForwardProxy(t *testing.T) {
	forward := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RequestURI) }))
	defer forward.Close()
	s := servicetest.Start(t, "{}", "env", "HTTP_PROXY="+forward.URL, "NO_PROXY=", "no_proxy=", binary, "-upstream", "http://backend.test")
	assert.Equal(t, "http://backend.test/a", servicetest.Ask(t, "GET", s.URL+"/a", "", "Host: other.test").Body)
}
