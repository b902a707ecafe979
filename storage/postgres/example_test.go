package postgres_test

import (
	"context"
	"log"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/storage/postgres"
)

func ExampleNew() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	storage, err := postgres.New(ctx, pool, postgres.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer storage.Close()
	limiter, err := ratelimiter.New(algorithms.NewFixedWindow(1000, algorithms.Day), ratelimiter.Options{Storage: storage, Name: "api"})
	if err != nil {
		log.Print(err)
		return
	}
	log.Print(limiter.GetOrAdd("customer").Allow())
}
