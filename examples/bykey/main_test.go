package main

func Example() {
	main()
	// Output:
	// alice made 10 calls
	// bob made 10 calls
}
