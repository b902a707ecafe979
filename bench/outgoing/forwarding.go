package outgoing

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"

	"github.com/ratelimiter/ratelimiter/bench/measure"
	"github.com/ratelimiter/ratelimiter/proxy"
)

func forwarding() measure.Table {
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") }))
	defer backend.Close()
	target := measure.Must(url.Parse(backend.URL))

	// The difference is smaller than the machine's drift, so take many short samples.
	defer func(rounds int) { measure.Rounds = rounds }(measure.Rounds)
	measure.Rounds *= 5

	table := measure.Table{Title: "requests a second through a proxy, 64 connections", Better: measure.Higher}
	for _, limit := range []int{50_000, 100_000, 1_000_000} {
		limited := proxy.NewRateLimitedSingleRP(float64(limit), target)
		with, without := newLoad(limited), newLoad(limited.Server)
		table.Rows = append(table.Rows, measure.Compare(fmt.Sprint("limit of ", limit),
			measure.Contender{Name: ours.name, Sample: with.sample},
			measure.Contender{Name: "its ReverseProxy alone", Sample: without.sample}))
		with.close()
		without.close()
	}
	return table
}

// A load is a server and its clients. They are bare connections, to leave the CPU to the proxy.
type load struct {
	server  *httptest.Server
	conns   [64]net.Conn
	replies [64]*bufio.Reader
}

func newLoad(h http.Handler) *load {
	l := &load{server: httptest.NewServer(h)}
	for i := range l.conns {
		l.conns[i] = measure.Must(net.Dial("tcp", l.server.Listener.Addr().String()))
		l.replies[i] = bufio.NewReader(l.conns[i])
	}
	return l
}

func (l *load) sample() float64 {
	return 1e9 / measure.NsPerOp(len(l.conns), 30, func(i, _ int) {
		measure.Must(io.WriteString(l.conns[i], "GET / HTTP/1.1\r\nHost: proxy\r\n\r\n"))
		resp := measure.Must(http.ReadResponse(l.replies[i], nil)) //nolint:bodyclose // the next line closes it
		if measure.Check(resp.Body.Close()); resp.StatusCode != http.StatusOK {
			panic("the proxy answered " + resp.Status)
		}
	})
}

func (l *load) close() {
	for _, conn := range l.conns {
		conn.Close()
	}
	l.server.Close()
}
