// Sqlite is a storage of your own, on database/sql. Its limits outlive the process.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

// run opens the file, makes two calls against a limit of three a day, and closes it.
func run(file string) error {
	storage, err := Open(file)
	if err != nil {
		return err
	}
	defer storage.Close()
	limiter, err := ratelimiter.New(algorithms.NewFixedWindow(3, 24*time.Hour), ratelimiter.Options{Storage: storage, Name: "exports", Timeout: 5 * time.Second})
	if err != nil {
		return err
	}
	defer limiter.Close()

	for range 2 {
		r, err := limiter.GetOrAdd("alice").Take(context.Background(), 1)
		if err != nil {
			return err
		}
		fmt.Println("allowed:", r.Allowed, "remaining:", r.Remaining)
	}
	return nil
}

func main() {
	dir, err := os.MkdirTemp("", "limits")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	for _, when := range []string{"first run", "after a restart"} {
		fmt.Println(when)
		if err := run(filepath.Join(dir, "limits.db")); err != nil {
			log.Panic(err)
		}
	}
}
