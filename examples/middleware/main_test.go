package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
)

func Example() {
	handler := site()
	for range 4 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Print(w.Code, " remaining ", w.Header().Get("RateLimit-Remaining"), ": ", w.Body)
	}
	// Output:
	// 200 remaining 2: hello
	// 200 remaining 1: hello
	// 200 remaining 0: hello
	// 429 remaining 0: Too Many Requests
}
