// Package frameworks puts httplimit in front of one route in each of eight web
// frameworks. Copy the file for yours.
package frameworks

import (
	"io"
	"net/http"
)

func hello(w http.ResponseWriter, r *http.Request) {
	if !loggedIn(r) {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	_, _ = io.WriteString(w, "hello")
}

// loggedIn stands for your own check.
func loggedIn(r *http.Request) bool { return r.Header.Get("Authorization") != "" }
