// Downloads serves a file of 1 MB, to each user at 100 KB a second over all of that user's connections.
//
//	go run ./examples/downloads
//	curl -o /dev/null -u ada: localhost:8080
package main

import (
	"bytes"
	"flag"
	"io"
	"log"
	"net/http"
	"strconv"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/throttle"
)

var file = make([]byte, 1_000_000)

func main() {
	addr := flag.String("addr", "localhost:8080", "where to listen")
	flag.Parse()
	log.Printf("try: curl -o /dev/null -u ada: %s", *addr)
	log.Fatal(http.ListenAndServe(*addr, downloads()))
}

func downloads() http.HandlerFunc {
	limiter, err := ratelimiter.New(algorithms.NewTokenBucket(100_000, time.Second, 10_000), ratelimiter.Options{})
	if err != nil {
		log.Fatal(err)
	}
	return func(w http.ResponseWriter, r *http.Request) {
		user, _, _ := r.BasicAuth() // a real server would check the password
		w.Header().Set("Content-Length", strconv.Itoa(len(file)))

		slow := throttle.NewWriter(r.Context(), w, limiter.GetOrAdd(user))
		if _, err := io.Copy(slow, bytes.NewReader(file)); err != nil {
			log.Printf("the download ended early: %v", err)
		}
	}
}
