// Singleproxy shields a backend that can take only 10 requests a second.
package main

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"time"

	"github.com/ratelimiter/ratelimiter/proxy"
)

func main() {
	backend := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		fmt.Println("backend got", r.URL.Path)
	}))
	defer backend.Close()
	target := &url.URL{Scheme: "http", Host: backend.Listener.Addr().String()}

	shield := proxy.NewRateLimitedSingleRP(10, target)
	shield.Server.ErrorLog = log.Default() // Server is the *httputil.ReverseProxy

	front := httptest.NewServer(shield) // in a real program: http.ListenAndServe(addr, shield)
	defer front.Close()

	start := time.Now()
	for _, path := range []string{"/a", "/b", "/c"} {
		resp, err := http.Get(front.URL + path)
		if err != nil {
			log.Print(err)
			return
		}
		resp.Body.Close()
	}
	fmt.Println("took 200 ms or more:", time.Since(start) >= 200*time.Millisecond)
}
