package rules_test

import (
	"context"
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

func ExampleLimiter_Bucket() {
	set, err := rules.Parse("rules.json", []byte(`{"routes": [
		{"name": "quota", "route": "/*", "key": "header:X-Customer", "algorithm": "CalendarWindow",
		 "limit": 100, "interval": "1 month", "plans": {"pro": {"limit": 5000}}}]}`))
	if err != nil {
		log.Fatal(err)
	}
	limiter, err := rules.New(set, rules.Options{Plan: func(*http.Request) string { return "pro" }})
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()
	ctx := context.Background()

	bucket, err := limiter.Bucket("quota", "acme", "pro") // the rule, the key and its plan
	if err != nil {
		log.Panic(err)
	}
	usage, err := bucket.Peek(ctx)
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(usage.Remaining, "of", usage.Limit, "left")
	// Output: 5000 of 5000 left
}
