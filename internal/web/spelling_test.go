package web

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTargetPath(t *testing.T) {
	for want, targets := range map[string][]string{
		"/login":       {"/login", "login", "/LOGIN/", "//login", "/%6cogi%6E", "/a/%2e%2e/login", "/%zz/../%6cogin", "/login?a=/b", "/login#a", "http://a.test/login"},
		"/":            {"", "/", "/..", "http://a.test", "http://a.test?/login"},
		"/%6cogin":     {"/%256cogin"},
		"/a%":          {"/a%"},
		"/a/http:/b/c": {"/a/http://b/c"},
	} {
		for _, target := range targets {
			assert.Equal(t, want, TargetPath(target), target)
		}
	}
}

func TestHost(t *testing.T) {
	for host, want := range map[string]string{"A.test": "a.test", "a.test.:80": "a.test", "[2001:DB8::1]:443": "2001:db8::1", "": ""} {
		assert.Equal(t, want, Host(host), host)
	}
}
