package main

func Example() {
	main()
	// Output:
	// free: 5 calls, then held to 5 in 1m0s
	// pro: 55 calls, then held to 60 in 1m0s
}
