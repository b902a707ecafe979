//go:build unix

package main

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
)

const siteRules = `{"algorithm": "SlidingWindowLog", "cors": "https://shop.example", "planFrom": "header:X-Plan", "routes": [
	{"route": "/paid", "limit": 0, "interval": "1h", "plans": {"gold": {"limit": 9}}, "message": "Pay first."},
	{"route": "/hello", "methods": ["GET"], "host": "site.example", "limit": 2, "interval": "1h"},
	{"route": "/keyed", "key": "header:X-Api-Key", "limit": 1, "interval": "1h"},
	{"route": "/plan", "key": "header:X-Plan", "limit": 1, "interval": "1h"},
	{"route": "/api/*", "limit": 1, "interval": "1h"},
	{"route": "/old", "limit": 1, "interval": "1h"}
]}`

// front runs a program that is to listen on address, and returns its URL.
func front(t *testing.T, address string, argv ...string) string {
	servicetest.Run(t, t.Output(), argv...)
	require.True(t, servicetest.Eventually(func() bool {
		reply, _ := servicetest.Try("GET", "http://"+address+"/hello", "")
		return reply.Status == http.StatusOK
	}))
	return "http://" + address
}

const (
	site = "; Host: site.example"
	lies = "; X-Real-IP: 192.0.2.1; X-Rate-Limit-Key: new; X-Forwarded-Uri: /b; X-Original-URI: /b; X-Original-Path: /b" +
		"; X-Forwarded-Method: PUT; X-Original-Method: PUT; X-Forwarded-Host: b; X-Original-Host: b"
)

// limits checks a site that has siteRules, and returns its first allowed reply.
func limits(t *testing.T, url string) servicetest.Reply {
	first := servicetest.Ask(t, "GET", url+"/hello", "", site[2:])
	assert.Equal(t, "hello\n", first.Body)
	servicetest.Expect(t, url, "200 HEAD /Hello/"+site, "429 GET //%68ello?q"+site, "429 GET /hello"+site+lies+"; X-Forwarded-For: 192.0.2.1", "200 GET /hello")

	refusal := servicetest.Ask(t, "GET", url+"/hello", "", site[2:])
	assert.Regexp(t, `^3[56]\d\d$`, refusal.Header.Get("Retry-After"))
	assert.Equal(t, "2", refusal.Header.Get("RateLimit-Limit"))
	assert.Contains(t, refusal.Body, "Too Many Requests")

	refusal = servicetest.Ask(t, "GET", url+"/paid", "", "X-Plan: gold", "Origin: https://shop.example")
	assert.Equal(t, "Pay first.\n", refusal.Body)
	assert.Equal(t, "https://shop.example", refusal.Header.Get("Access-Control-Allow-Origin"))
	return first
}
