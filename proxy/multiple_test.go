package proxy_test

import (
	"fmt"
	"math"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimiter/ratelimiter/proxy"
)

func echo(name string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, name, " ", r.RequestURI) }
}

func TestRouting(t *testing.T) {
	a, b := serve(t, echo("a")), serve(t, echo("b")).JoinPath("/base")
	p := proxy.NewRateLimitedMultipleRP(math.Inf(1), a, b)
	p.Router.Handle("/"+a.Host+"/own", echo("added"))
	p.Router.HandleFunc("GET /items/{id}", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.PathValue("id")) })
	front := serve(t, p).String()

	hosts := strings.NewReplacer("<a>", a.Host, "<b>", b.Host, "<escaped>", url.QueryEscape(a.Host))
	for asked, want := range map[string]string{
		"/<a>/rest?q=1":     "a /rest?q=1",
		"/<a>/":             "a /",
		"/<a>":              "a /",
		"/<a>?q=1":          "a /?q=1",
		"/<a>/x%2Fy/%20":    "a /x%2Fy/%20",
		"/<a>//x/http://y/": "a //x/http://y/",
		"/<a>/<b>/x":        "a /<b>/x",
		"/<escaped>/x%2Fy":  "a /x%2Fy",
		"/<b>/rest":         "b /base/rest",
		"/<b>/%2e%2e/x":     "b /base/x",
		"/<a>/../<b>/x":     "b /base/x",
		"/<a>/own":          "added /<a>/own",
		"/<a>/x/../own":     "added /<a>/own",
		"/items/7":          "7",
	} {
		assert.Equal(t, hosts.Replace(want), get(t, front+hosts.Replace(asked)).body, asked)
	}
}

func TestSpellingsOfAHost(t *testing.T) {
	p := proxy.NewRateLimitedMultipleRP(1, unreached, &url.URL{Scheme: "https", Host: "secure.test"}, &url.URL{Scheme: "http", Host: "[::1]:81"})
	for host, listed := range map[string]bool{
		"backend.test": true, "backend.test:80": true, "backend.test:443": false,
		"secure.test": true, "secure.test:443": true, "secure.test:80": false,
		"[::1]:81": true, "[::1]": false,
	} {
		_, pattern := p.Router.Handler(&http.Request{URL: &url.URL{Path: "/" + host + "/x"}})
		assert.Equal(t, listed, pattern != "", host)
	}
}

// The rate leaves one turn for the whole test.
func TestUnlistedHostsAreFreeAndOneRateCoversTheRest(t *testing.T) {
	stranger := new(guestBook)
	a, b, unlisted := serve(t, echo("a")), serve(t, echo("b")), serve(t, stranger)
	p := proxy.NewRateLimitedMultipleRP(1e-4, a, b)
	p.Router.Handle("GET /added", echo("added"))
	front := serve(t, p)

	for _, path := range []string{"", unlisted.Host + "/", a.Host + "0/", a.Host + "@" + unlisted.Host + "/", a.Host + "/../" + unlisted.Host + "/"} {
		assert.Equal(t, http.StatusNotFound, get(t, front.String()+"/"+path).status, path)
	}
	assert.Empty(t, stranger.read())

	assert.Equal(t, "a /", get(t, front.String()+"/"+a.Host).body)
	for _, path := range []string{a.Host + "/", b.Host + "//x", "added"} {
		assert.Equal(t, http.StatusTooManyRequests, get(t, front.String()+"/"+path).status, path)
	}
	assert.Equal(t, http.StatusTooManyRequests, call(t.Context(), p.Router, "/"+a.Host+"/").Code)
	assert.Equal(t, http.StatusNotFound, get(t, front.String()+"/"+unlisted.Host+"/").status)
}

func TestAddedHandlersWaitOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, book := proxy.NewRateLimitedMultipleRP(1), &guestBook{start: time.Now()}
		p.Router.Handle("/", book)
		call(t.Context(), p, "/a")
		call(t.Context(), p, "/b")
		assert.Equal(t, []visit{{"/a", 0}, {"/b", time.Second}}, book.read())
	})
}
