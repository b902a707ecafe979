package main

func Example() {
	main()
	// Output:
	// acme: 1000 rows
	// acme: 120000 rows
	// acme: over the limit on rows, back in the queue for 2m0s
	// globex: 0 rows
	// globex: 0 rows
	// globex: over the limit on failures, back in the queue for 1h0m0s
}
