package file_test

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/storage/file"
)

func ExampleOpen() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	run := func() error {
		store, err := file.Open(filepath.Join(dir, "usage.db"), file.Options{})
		if err != nil {
			return err
		}
		limiter, err := ratelimiter.New(algorithms.NewFixedWindow(2, 24*time.Hour), ratelimiter.Options{Storage: store, Name: "exports"})
		if err == nil {
			fmt.Println(limiter.GetOrAdd("alice").Allow())
		}
		return errors.Join(err, store.Close())
	}
	for range 3 { // as if the program were started three times
		if err := run(); err != nil {
			fmt.Println(err)
		}
	}
	// Output:
	// true
	// true
	// false
}
