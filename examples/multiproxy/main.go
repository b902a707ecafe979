// Multiproxy puts two backends and a handler of its own under one rate.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"

	"github.com/ratelimiter/ratelimiter/proxy"
)

func main() {
	users, orders := startBackend("users"), startBackend("orders")

	gateway := proxy.NewRateLimitedMultipleRP(10, users, orders)
	gateway.Router.HandleFunc("GET /version", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "version 1")
	})

	front := httptest.NewServer(gateway) // in a real program: http.ListenAndServe(addr, gateway)
	defer front.Close()

	for _, path := range []string{users.Host + "/profile", orders.Host + "/recent", "version", "unlisted.test:80/"} {
		if err := show(front.URL + "/" + path); err != nil {
			log.Print(err)
		}
	}
}

func startBackend(name string) *url.URL {
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, name, "got", r.URL.Path)
	}))
	return &url.URL{Scheme: "http", Host: backend.Listener.Addr().String()}
}

func show(address string) error {
	resp, err := http.Get(address)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	fmt.Print(resp.StatusCode, " ")
	_, err = io.Copy(os.Stdout, resp.Body)
	return err
}
