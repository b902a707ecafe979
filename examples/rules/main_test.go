package main

func Example() {
	main()
	// Output:
	// POST /login: 200, Retry-After ""
	// POST /LOGIN/: 200, Retry-After ""
	// POST /%6cogin: 429, Retry-After "3600"
	// POST /about: 200, Retry-After ""
}
