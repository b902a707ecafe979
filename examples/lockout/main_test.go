package main

func Example() {
	main()
	// Output:
	// wrong password
	// <nil>
	// wrong password
	// wrong password
	// locked for 1h0m0s
}
