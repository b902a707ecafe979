package web

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestHost(t *testing.T) {
	for host, want := range map[string]string{"A.test": "a.test", "a.test.:80": "a.test", "[2001:DB8::1]:443": "2001:db8::1", "": ""} {
		assert.Equal(t, want, Host(host), host)
	}
}
