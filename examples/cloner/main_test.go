package main

func Example() {
	main()
	// Output:
	// disk full is sent: true
	// disk full is sent: false
	// queue stuck is sent: true
}
