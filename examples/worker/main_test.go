package main

func Example() {
	main()
	// Output:
	// sent: 5
	// took 200 ms or more: true
}
