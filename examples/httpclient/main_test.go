package main

func Example() {
	main()
	// Output:
	// /first 200 OK
	// /busy 429 Too Many Requests
	// /last 200 OK
	// paused for a second: true
}
