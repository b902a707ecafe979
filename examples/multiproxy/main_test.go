package main

func Example() {
	main()
	// Output:
	// 200 users got /profile
	// 200 orders got /recent
	// 200 version 1
	// 404 404 page not found
}
