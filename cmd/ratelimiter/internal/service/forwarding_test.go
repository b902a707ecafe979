package service_test

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ratelimiter/ratelimiter/proxy"
)

// The command line can ask for more: -rapid.seed=0 -rapid.checks=10000.
func init() {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "200", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}

// A message is what a proxy must not change of a request.
type message struct {
	method, target string
	header         http.Header
	body           string
}

func drawText(t *rapid.T, label string, pieces ...string) string {
	return strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 8).Draw(t, label), "")
}

func drawMessage(t *rapid.T) message {
	m := message{header: http.Header{}}
	m.method = rapid.SampledFrom(strings.Fields("GET HEAD POST PUT PATCH DELETE OPTIONS TRACE PROPFIND M-SEARCH get")).Draw(t, "method")
	m.target = "/" + drawText(t, "path", strings.Fields(`/ / / a B . .. %2e %2F %2f %41 %20 %25 %3F %23 %00 %c3%A9 %ff
		; : @ + * ~ ! ' ( [ ] = & , $ | ^ { } " < é # \ `+"` \xa0")...)
	if rapid.Bool().Draw(t, "has a query") {
		m.target += "?" + drawText(t, "query", strings.Fields(`z a = & ; % %zz %20 %2f + ? / # [] | " é \ `+"\xff")...)
	}
	names := rapid.SampledFrom(strings.Fields(`Accept Accept-Encoding Authorization Content-Type Cookie Origin Range Via X-Api-Key X_under`))
	for _, name := range rapid.SliceOfN(names, 0, 6).Draw(t, "headers") {
		m.header.Add(name, strings.Trim(drawText(t, "value", "a", "gzip", ",", ";", "=", " ", "\t", `"`, "é", "\xff"), " \t"))
	}
	if rapid.Bool().Draw(t, "has a user agent") {
		m.header.Set("User-Agent", "curl/8")
	}
	m.body = strings.Repeat(drawText(t, "body", "a=1&", "\r\n", "0\r\n\r\n", "\x00\xff"), rapid.SampledFrom([]int{0, 1, 5000}).Draw(t, "repeats"))
	return m
}

// wire spells m as a client would send it, with some headers that are for one hop only.
func (m message) wire(prefix string, chunked bool) string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s %s%s HTTP/1.1\r\nHost: site.example\r\n", m.method, prefix, m.target)
	b.WriteString("Connection: X-Hop\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\nProxy-Authorization: a\r\nX-Real-IP: 192.0.2.1\r\n")
	_ = m.header.Write(&b) // a Builder does not fail
	if !chunked {
		fmt.Fprintf(&b, "Content-Length: %d\r\n\r\n%s", len(m.body), m.body)
		return b.String()
	}
	b.WriteString("Transfer-Encoding: chunked\r\n\r\n")
	_, _ = io.WriteString(httputil.NewChunkedWriter(&b), m.body)
	return b.String() + "0\r\n\r\n"
}

// forwarded is the request target that a backend under base is to see: the one
// that was sent, but for the exceptions in the manual.
func forwarded(base, target string) string {
	sent, _, _ := strings.Cut(target, "?")
	query := target[len(sent):]
	if decoded, _ := url.PathUnescape(sent); base != "" && slices.Contains(strings.Split(decoded, "/"), "..") {
		return base + (&url.URL{Path: path.Clean(decoded)}).EscapedPath() + query
	}
	escaped := []string{"#", `\`, "\xa0"}
	if strings.HasPrefix(base+sent, "//") {
		escaped = append(escaped, strings.Split("|^{}\"<é`", "")...)
	}
	for _, c := range escaped {
		sent = strings.ReplaceAll(sent, c, url.QueryEscape(c))
	}
	return base + sent + query
}

func serveHTTP(t *testing.T, h http.Handler) string {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server.URL
}

// A client writes to a connection what a net/http client would not.
type client struct {
	net.Conn
	in *bufio.Reader
	t  require.TestingT
}

type cleaner interface {
	require.TestingT
	Cleanup(func())
}

func dial(t cleaner, url string) client {
	conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
	return client{conn, bufio.NewReader(conn), t}
}

func (c client) send(text string) client {
	_, err := io.WriteString(c, text)
	require.NoError(c.t, err)
	return c
}

type response struct {
	status int
	header http.Header
	body   string
	closes bool
}

// receive reads the whole response to a request with this method.
func (c client) receive(method string) response {
	r, err := http.ReadResponse(c.in, &http.Request{Method: method})
	require.NoError(c.t, err)
	defer r.Body.Close()
	body, err := io.ReadAll(r.Body)
	require.NoError(c.t, err)
	return response{r.StatusCode, r.Header, string(body), r.Close}
}

// awaitClose checks that the server closes the connection, and sends nothing more.
func (c client) awaitClose() {
	rest, err := io.ReadAll(c.in)
	require.NoError(c.t, err)
	require.Empty(c.t, string(rest))
}

func TestRequestsArriveAsSent(t *testing.T) {
	arrived := make(chan message, 1)
	backend := serveHTTP(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		for _, added := range []string{"Content-Length", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
			r.Header.Del(added)
		}
		arrived <- message{r.Method, r.RequestURI, r.Header, string(body)}
	}))
	for _, base := range []string{"", "/base"} {
		target, err := url.Parse(backend + base)
		require.NoError(t, err)
		for name, front := range map[string]struct{ url, prefix string }{
			"service":  {start(t, "{}", "-upstream", target.String()).URL, ""},
			"single":   {serveHTTP(t, proxy.NewRateLimitedSingleRP(math.Inf(1), target)), ""},
			"multiple": {serveHTTP(t, proxy.NewRateLimitedMultipleRP(math.Inf(1), target)), "/" + target.Host},
		} {
			t.Run(name+base, rapid.MakeCheck(func(t *rapid.T) {
				m := drawMessage(t)
				sent, _, _ := strings.Cut(m.target, "?")
				if decoded, _ := url.PathUnescape(sent); front.prefix != "" && strings.Contains(decoded, "/..") {
					t.Skip("the path may lead out of the prefix, and so to another backend")
				}
				got := dial(t, front.url).send(m.wire(front.prefix, rapid.Bool().Draw(t, "chunked"))).receive(m.method)
				require.Equal(t, http.StatusOK, got.status)
				m.target = forwarded(base, m.target)
				require.Equal(t, m, <-arrived)
			}))
		}
	}
}

func TestQueriesThatGoCannotParse(t *testing.T) {
	backend := serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.RawQuery) }))
	plain, keyed := start(t, "{}", "-upstream", backend), start(t, "{}", "-upstream", backend+"?key=1")
	for _, query := range []string{"ids=1;2;3&a=2", "q=100%&page=2"} {
		assert.Equal(t, query, ask(t, "GET", plain.URL+"?"+query, "").Body)
		assert.Equal(t, "key=1&"+query, ask(t, "GET", keyed.URL+"?"+query, "").Body)
	}
}

func TestOptionsForTheWholeServerIsForwarded(t *testing.T) {
	backend := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RequestURI) }))
	backend.Config.DisableGeneralOptionsHandler = true
	backend.Start()
	defer backend.Close()
	assert.Equal(t, "*", dial(t, start(t, "{}", "-upstream", backend.URL).URL).send(head("OPTIONS", "*")).receive("OPTIONS").body)
}

func TestATrustedProxysHeadersAreKept(t *testing.T) {
	backend := serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _ = r.Header.Write(w) }))
	var kept []string
	for name := range strings.FieldsSeq(`Forwarded X-Forwarded-Host X-Forwarded-Proto X-Forwarded-Port X-Forwarded-Prefix
		X-Real-Ip X-Client-Ip True-Client-Ip Cf-Connecting-Ip`) {
		kept = append(kept, name+": first", name+": second")
	}
	sent := append([]string{"X_Real_IP: dropped", "Connection: X-Forwarded-Hop", "X-Forwarded-Hop: dropped"}, kept...)

	seen := ask(t, "GET", start(t, `{"trustedProxies": ["127.0.0.1"]}`, "-upstream", backend).URL, "", sent...).Body
	assert.Subset(t, strings.Split(seen, "\r\n"), kept)
	assert.NotContains(t, seen, "dropped")

	seen = ask(t, "GET", start(t, `{"trustedProxies": ["10.0.0.0/8"]}`, "-upstream", backend).URL, "", sent...).Body
	assert.Contains(t, seen, "X-Forwarded-For: 127.0.0.1\r\n")
	assert.NotRegexp(t, "first|second|dropped", seen)
}
