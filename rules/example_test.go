package rules_test

import (
	"fmt"
	"log"
	"net/http"

	"github.com/ratelimiter/ratelimiter/rules"
)

func ExampleLimiter_Rule() {
	set, err := rules.Load("testdata/full.json")
	if err != nil {
		log.Fatal(err)
	}
	limiter, err := rules.New(set, rules.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()
	mux, signIn, search := http.NewServeMux(), backend, backend

	limited, err := limiter.Rule("sign-in", signIn)
	if err != nil {
		log.Panic(err)
	}
	mux.Handle("/account/sign-in", limited)
	mux.Handle("/search", limiter.Kind(rules.LimitsUser, search))

	for range 6 {
		fmt.Print(send(mux, "POST /account/sign-in").Code, " ")
	}
	// Output: 200 200 200 200 200 429
}
