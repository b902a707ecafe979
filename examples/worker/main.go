// Worker sends a batch of reminders from several goroutines, at 20 a second in all.
package main

import (
	"context"
	"fmt"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/throttle"
)

func main() {
	ctx, start := context.Background(), time.Now()
	var sent atomic.Int64
	sendReminder := func(context.Context) error {
		sent.Add(1)
		return nil
	}

	worker := throttle.NewWorker(20, sendReminder)
	var wg sync.WaitGroup
	for range 5 {
		wg.Go(func() {
			if err := worker.Do(ctx); err != nil {
				log.Print(err)
			}
		})
	}
	wg.Wait()

	// The first went at once, and the others 50 ms apart.
	fmt.Println("sent:", sent.Load())
	fmt.Println("took 200 ms or more:", time.Since(start) >= 200*time.Millisecond)
}
