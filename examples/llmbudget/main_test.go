package main

func Example() {
	main()
	// Output:
	// estimated 4000 and used 1000
	// estimated 4000 and used 7000
	// over budget for 1h0m0s
}
