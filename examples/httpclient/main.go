// Httpclient calls an API at 10 requests a second, and pauses when it is told to.
package main

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/ratelimiter/ratelimiter/throttle"
)

func main() {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/busy" {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer api.Close()

	client := throttle.NewHTTPClient(10)
	client.Timeout = time.Minute // includes the wait

	start := time.Now()
	for _, path := range []string{"/first", "/busy", "/last"} {
		resp, err := client.Get(api.URL + path)
		if err != nil {
			log.Print(err)
			return
		}
		resp.Body.Close()
		fmt.Println(path, resp.Status)
	}
	fmt.Println("paused for a second:", time.Since(start) >= time.Second)
}
