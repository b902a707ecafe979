// Middleware serves a greeting, to each client 3 times a minute.
//
//	go run ./examples/middleware
//	curl -i localhost:8080
package main

import (
	"flag"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/httplimit"
)

func main() {
	addr := flag.String("addr", "localhost:8080", "where to listen")
	flag.Parse()
	log.Printf("try: curl -i %s", *addr)
	log.Fatal(http.ListenAndServe(*addr, site()))
}

func site() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })

	limiter, err := ratelimiter.New(algorithms.NewSlidingWindowLog(3, time.Minute), ratelimiter.Options{})
	if err != nil {
		log.Fatal(err)
	}
	handler := httplimit.New(limiter, httplimit.Options{}).Handler(mux)
	return handler
}
