// Package traffic makes up the access log of a small web shop, in nginx's combined format.
// The addresses are from 198.18.0.0/15, 10.0.0.0/8 and the ranges that are kept for documentation.
package traffic

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"strings"
	"time"
)

// A Log is the size of a log. The same Log always has the same lines.
type Log struct {
	Lines, Clients int
	Length         time.Duration
}

// Sample is the log in examples/replay.
var Sample = Log{Lines: 12_000, Clients: 3000, Length: 2 * time.Hour}

var (
	start = time.Date(2026, time.March, 2, 9, 0, 0, 0, time.UTC)
	pages = []string{"/", "/products", "/products/%d", "/assets/app.js", "/assets/%d.jpg", "/api/cart", "/api/search?q=%d", "/api/products/%d"}
)

const browser = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"

// Write writes the log. Visitors come and go, a scraper reads the API for a tenth of the
// time, and later somebody guesses passwords.
func (l Log) Write(w io.Writer) error {
	out, random := bufio.NewWriter(w), rand.New(rand.NewPCG(1, 2))
	visitors := make([]int, 4+l.Lines/int(l.Length.Seconds())*4) // those who are on the site
	for i := range visitors {
		visitors[i] = random.IntN(l.Clients)
	}
	for i := range l.Lines {
		part := float64(i) / float64(l.Lines)
		visitor := &visitors[random.IntN(len(visitors))]
		if random.IntN(7) == 0 {
			*visitor = random.IntN(l.Clients)
		}
		client, request, status, agent := l.address(*visitor), "GET "+page(random), 200, browser
		switch roll := random.IntN(100); {
		case part > 0.3 && part < 0.4 && roll < 80:
			client, request, agent = "203.0.113.50", fmt.Sprint("GET /api/products/", i), "python-requests/2.32"
		case part > 0.7 && part < 0.75 && roll < 30:
			client, request, status, agent = "192.0.2.99", "POST /login", 401, "curl/8.5.0"
		case roll == 98:
			request, status = "POST /login", 401
		case roll > 95:
			request, status = "POST /login", 302
		}
		at := start.Add(time.Duration(part * float64(l.Length))).Format("02/Jan/2006:15:04:05 -0700")
		fmt.Fprintf(out, "%s - - [%s] \"%s HTTP/1.1\" %d %d \"https://shop.example/\" %q\n", client, at, request, status, 200+random.IntN(20_000), agent)
	}
	return out.Flush()
}

func (l Log) address(client int) string {
	first := [4]byte{198, 18, 0, 0}
	if l.Clients > 1<<17 {
		first = [4]byte{10, 0, 0, 0}
	}
	return netip.AddrFrom4([4]byte{first[0], first[1] + byte(client>>16), byte(client >> 8), byte(client)}).String()
}

func page(random *rand.Rand) string {
	path := pages[random.IntN(len(pages))]
	if before, after, ok := strings.Cut(path, "%d"); ok {
		return fmt.Sprint(before, random.IntN(500), after)
	}
	return path
}
