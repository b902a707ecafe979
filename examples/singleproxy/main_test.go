package main

func Example() {
	main()
	// Output:
	// backend got /a
	// backend got /b
	// backend got /c
	// took 200 ms or more: true
}
