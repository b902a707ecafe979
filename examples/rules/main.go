// Rules wraps a server in the limits of a JSON file. Run it in this directory.
package main

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/ratelimiter/ratelimiter/rules"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })

	set, err := rules.Load("rules.json")
	if err != nil {
		return err
	}
	limiter, err := rules.New(set, rules.Options{}) // in memory, unless given a Storage
	if err != nil {
		return err
	}
	defer limiter.Close()
	handler := limiter.Handler(mux)

	server := httptest.NewServer(handler)
	defer server.Close()

	// Every spelling of a path draws on one allowance.
	for _, path := range []string{"/login", "/LOGIN/", "/%6cogin", "/about"} {
		response, err := http.Post(server.URL+path, "text/plain", nil)
		if err != nil {
			return err
		}
		response.Body.Close()
		fmt.Printf("POST %s: %d, Retry-After %q\n", path, response.StatusCode, response.Header.Get("Retry-After"))
	}
	return nil
}
