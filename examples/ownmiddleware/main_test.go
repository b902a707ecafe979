package main

func Example() {
	main()
	// Output:
	// 200 OK []
	// 200 OK []
	// 429 Too Many Requests [60]
}
