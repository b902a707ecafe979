// Sharedlimit starts four processes that share one limit through Redis:
//
//	go run ./examples/sharedlimit 127.0.0.1:6379
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"os"
	"os/exec"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/storage/redisstore"
)

// spend tries 100 calls, and prints a + for each that is allowed.
func spend(addr, key string) error {
	client := redis.NewClient(&redis.Options{Addr: addr})
	defer client.Close()
	limiter, err := ratelimiter.New(algorithms.NewSlidingWindowLog(40, time.Minute), ratelimiter.Options{
		Storage:   redisstore.New(client, redisstore.Options{}),
		Name:      "api", // every process with this name shares the limit
		OnFailure: ratelimiter.FailClosed,
	})
	if err != nil {
		return err
	}
	defer limiter.Close()

	for range 100 {
		r, err := limiter.GetOrAdd(key).Take(context.Background(), 1)
		if err != nil {
			return err
		}
		if r.Allowed {
			fmt.Print("+")
		}
	}
	return nil
}

func fleet(addr string) error {
	key, done := rand.Text(), make(chan error)
	for range 4 {
		member := exec.Command(os.Args[0], addr, key)
		member.Stdout, member.Stderr = os.Stdout, os.Stderr
		go func() { done <- member.Run() }()
	}
	for range 4 {
		if err := <-done; err != nil {
			return err
		}
	}
	fmt.Println("\nEach + is one of 400 calls that passed a limit of 40.")
	return nil
}

func main() {
	var err error
	switch len(os.Args) {
	case 2:
		err = fleet(os.Args[1])
	case 3:
		err = spend(os.Args[1], os.Args[2])
	default:
		log.Fatal("usage: sharedlimit REDIS_ADDRESS")
	}
	if err != nil {
		log.Fatal(err)
	}
}
