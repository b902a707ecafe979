package main

func Example() {
	main()
	// Output:
	// free: 5 calls, then held to 5 a month
	// pro: 95 calls, then held to 100 a month
}
