package storages

import (
	"errors"
	"strconv"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/bench/measure"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
	"github.com/ratelimiter/ratelimiter/storage/memcached"
)

// casLoop is the least that an exact limiter on memcached could do: count, by get and compare-and-swap.
func casLoop(c *memcache.Client) decider {
	return func(key string) error {
		for {
			item, err := c.Get(key)
			if errors.Is(err, memcache.ErrCacheMiss) {
				err = c.Add(&memcache.Item{Key: key, Value: []byte("1"), Expiration: 3600})
			} else if err == nil {
				item.Value, item.Expiration = strconv.AppendInt(nil, int64(measure.Must(strconv.Atoi(string(item.Value))))+1, 10), 3600
				err = c.CompareAndSwap(item)
			}
			if !errors.Is(err, memcache.ErrNotStored) && !errors.Is(err, memcache.ErrCASConflict) {
				return err
			}
		}
	}
}

// Memcached compares the limiter with a plain loop, each with a pool as large as its callers.
func Memcached() []measure.Table {
	var servers measure.Servers
	defer servers.Close()
	client := memcache.New(testserver.Memcached(&servers, "-m", "1024").Addr)
	defer client.Close()
	client.MaxIdleConns, client.Timeout = 64, time.Second
	s := memcached.New(client, memcached.Options{})

	table := measure.Table{Title: "memcached, decisions a second", Better: measure.Higher}
	for _, l := range loads {
		table.Rows = append(table.Rows, measure.Compare(l.name,
			l.rate("ratelimiter", taker(limiterOn(s, algorithms.TokenBucket{}))), l.rate("get and CAS loop", casLoop(client))))
	}
	return []measure.Table{table, byAlgorithm("memcached, calls a second by 64 callers", s)}
}
