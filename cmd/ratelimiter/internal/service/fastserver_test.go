package service_test

import (
	"fmt"
	"net"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const megabyte = 1 << 20

// head is a question about path, up to its body.
func head(method, path string, headers ...string) string {
	return method + " " + path + " HTTP/1.1\r\nHost: h\r\nX-Rate-Limit-Key: k\r\n" + strings.Join(append(headers, "\r\n"), "\r\n")
}

func cookie(size int) string { return "Cookie: " + strings.Repeat("c", size) }

func sized(size int) string {
	return head("POST", "/", fmt.Sprint("Content-Length: ", size)) + strings.Repeat("b", size)
}

func chunked(size int, trailers string) string {
	return head("POST", "/", "Transfer-Encoding: chunked") + fmt.Sprintf("%x\r\n%s\r\n0\r\n%s\r\n", size, strings.Repeat("b", size), trailers)
}

var closedRoute = routes(`"route": "/closed", "limit": 0`)

func TestAQuestionEndsWhereTheNextBegins(t *testing.T) {
	s := start(t, closedRoute)
	questions := map[string]string{
		"1 MB":            sized(megabyte),
		"1 MB in chunks":  chunked(megabyte, ""),
		"an empty line":   sized(3) + "\r\n",
		"GET with a body": head("GET", "/", "Content-Length: 3") + "abc",
		"both are large":  head("POST", "/", cookie(9000), "Content-Length: 9000") + strings.Repeat("b", 9000),
	}
	for size := 4 << 10; size <= 64<<10; size *= 2 {
		for _, total := range []int{size - 1, size, min(size+1, 64<<10)} {
			questions[fmt.Sprint("headers of ", total)] = head("GET", "/", cookie(total-len(head("GET", "/", cookie(0)))))
		}
	}
	for name, question := range questions {
		t.Run(name, func(t *testing.T) {
			c := dial(t, s.URL)
			for range 2 {
				c.send(question + head("HEAD", "/closed") + question + head("GET", "/closed"))
				for _, method := range []string{"HEAD", "GET"} {
					require.Equal(t, http.StatusOK, c.receive("GET").status)
					require.Equal(t, http.StatusTooManyRequests, c.receive(method).status)
				}
			}
		})
	}
}

func TestQuestionsThatEndTheConnection(t *testing.T) {
	s := start(t, closedRoute)
	inChunks := head("POST", "/", "Transfer-Encoding: chunked")
	for question, status := range map[string]int{
		head("GET", "/", "Connection: close"):                                              200,
		"GET / HTTP/1.0\r\nX-Rate-Limit-Key: k\r\n\r\n":                                    200,
		head("POST", "/", "Content-Length: 1", "Transfer-Encoding: chunked") + "0\r\n\r\n": 200,
		head("POST", "/", "Content-Length: 1", "Content-Length: 2"):                        400,
		head("POST", "/", "Content-Length: -1"):                                            400,
		inChunks + "zz\r\n":                                                                400,
		"nonsense\r\n\r\n":                                                                 400,
		head("POST", "/", "Content-Length: 1048577"):                                       413,
		inChunks + "100001\r\n":                                                            413,
		head("GET", "/", cookie(64<<10))[:64<<10]:                                          431,
	} {
		c := dial(t, s.URL).send(question)
		got := c.receive("GET")
		assert.Equal(t, status, got.status, "%.100q", question)
		assert.True(t, got.closes, "%.100q", question)
		c.awaitClose()
	}
}

func TestTrailersCannotNameAnotherPath(t *testing.T) {
	assert.Equal(t, http.StatusBadRequest, dial(t, start(t, closedRoute).URL).send(chunked(1, "X-Original-Path: /closed\r\n")).receive("POST").status)
}

func TestAQuestionThatIsCutShortIsNotCharged(t *testing.T) {
	s := start(t, routes(`"route": "/", "limit": 1`))
	for _, question := range []string{sized(10), chunked(10, ""), head("GET", "/")} {
		c := dial(t, s.URL).send(question[:len(question)-2])
		require.NoError(t, c.Conn.(*net.TCPConn).CloseWrite())
		assert.Equal(t, http.StatusBadRequest, c.receive("GET").status, question)
	}
	assert.Equal(t, http.StatusOK, dial(t, s.URL).send(sized(10)).receive("POST").status)
}

func TestKeepAliveInHTTP10AndContinue(t *testing.T) {
	c := dial(t, start(t, closedRoute).URL)
	got := c.send("GET / HTTP/1.0\r\nConnection: keep-alive\r\nX-Rate-Limit-Key: k\r\n\r\n").receive("GET")
	assert.Equal(t, "keep-alive", got.header.Get("Connection"))
	assert.NotContains(t, got.header, "Content-Type")
	assert.Equal(t, http.StatusContinue, c.send(head("POST", "/", "Content-Length: 2", "Expect: 100-continue")).receive("POST").status)
	assert.Equal(t, http.StatusOK, c.send("hi").receive("POST").status)
}

// liveHeap leaves out stacks, whose size depends on the race detector.
func liveHeap() int {
	runtime.GC()
	runtime.GC() // which empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestAnIdleConnectionHoldsLittleMemory(t *testing.T) {
	const connections = 100
	for name, question := range map[string]string{
		"sent 1 MB":            sized(megabyte),
		"sent 60 KB of header": head("GET", "/", cookie(60<<10)),
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t, closedRoute)
			before := liveHeap()
			for range connections {
				assert.Less(t, dial(t, s.URL).send(question).receive("POST").status, 300)
			}
			assert.Less(t, (liveHeap()-before)/connections, 16<<10, "bytes for both ends of a connection")
		})
	}
}
