package main

func Example() {
	main()
	// Output:
	// allowed: true remaining: 1 back in 1h0m0s
	// allowed: true remaining: 0 back in 1h0m0s
	// allowed: false remaining: 0 back in 1h0m0s
}
