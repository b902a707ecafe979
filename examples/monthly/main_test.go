package main

func Example() {
	main()
	// Output:
	// allowed: true remaining: 400 resets on day 1
	// allowed: false remaining: 400 resets on day 1
}
