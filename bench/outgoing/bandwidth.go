package outgoing

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/bench/measure"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
	"github.com/ratelimiter/ratelimiter/storage/redisstore"
	"github.com/ratelimiter/ratelimiter/throttle"
)

func bandwidth() []measure.Table {
	var servers measure.Servers
	defer servers.Close()
	client := redis.NewClient(&redis.Options{Addr: testserver.Redis(&servers).Addr})
	defer client.Close()
	storages := []ratelimiter.Storage{ratelimiter.NewInMemoryStorage(), redisstore.New(client, redisstore.Options{})}

	onBoth := func(cell string, perSecond int, sample func(ratelimiter.Bucket) float64) measure.Row {
		var contenders []measure.Contender
		for i, name := range []string{ours.name, "on Redis"} {
			template := algorithms.NewTokenBucket(perSecond, time.Second, perSecond/10)
			limiter := measure.Must(ratelimiter.New(template, ratelimiter.Options{Storage: storages[i], Name: "bytes"}))
			defer limiter.Close()
			contenders = append(contenders, measure.Contender{Name: name, Sample: func() float64 { return sample(limiter.GetOrAdd(cell)) }})
		}
		return measure.Compare(cell, contenders...)
	}

	held := measure.Table{Title: "achieved bandwidth of one stream, % of the set rate"}
	for _, perSecond := range []int{1e3, 1e9} {
		held.Rows = append(held.Rows, onBoth(fmt.Sprint(perSecond, " bytes a second"), perSecond, func(b ratelimiter.Bucket) float64 {
			return 100 * bytesPerSecond(b, perSecond) / float64(perSecond)
		}))
	}

	kept := measure.Table{Title: "speed of io.Copy from memory under a limit that never binds, % of that with none"}
	data := make([]byte, 32<<20)
	kept.Rows = append(kept.Rows, onBoth("NewReader", 2e9, func(b ratelimiter.Bucket) float64 {
		return speedKept(data, func(w io.Writer, r io.Reader) (io.Writer, io.Reader) {
			return w, throttle.NewReader(context.Background(), r, b.WithQuota(neverBinds))
		})
	}), onBoth("NewWriter", 2e9, func(b ratelimiter.Bucket) float64 {
		return speedKept(data, func(w io.Writer, r io.Reader) (io.Writer, io.Reader) {
			return throttle.NewWriter(context.Background(), w, b.WithQuota(neverBinds)), r
		})
	}))
	return []measure.Table{held, kept}
}

var neverBinds = algorithms.Quota{Limit: 2e9, Per: time.Millisecond}

// bytesPerSecond times 0.3 seconds' worth, once the burst has been spent.
func bytesPerSecond(b ratelimiter.Bucket, perSecond int) float64 {
	r := throttle.NewReader(context.Background(), untouched{}, b)
	measure.Must(io.CopyN(untouched{}, r, int64(perSecond/100*12)))
	start := time.Now()
	return float64(measure.Must(io.CopyN(untouched{}, r, int64(perSecond/100*30)))) / time.Since(start).Seconds()
}

// speedKept copies 256 MB with and without the limit.
func speedKept(data []byte, limit func(io.Writer, io.Reader) (io.Writer, io.Reader)) float64 {
	source := func() io.Reader { return io.LimitReader(&loop{data: data}, 256<<20) }
	timeCopy := func(w io.Writer, r io.Reader) float64 {
		start := time.Now()
		measure.Must(io.Copy(w, r))
		return time.Since(start).Seconds()
	}
	return 100 * timeCopy(untouched{}, source()) / timeCopy(limit(untouched{}, source()))
}

// untouched moves bytes at no cost. Unlike io.Discard, it leaves the buffer to io.Copy.
type untouched struct{}

func (untouched) Read(p []byte) (int, error)  { return len(p), nil }
func (untouched) Write(p []byte) (int, error) { return len(p), nil }

// A loop reads its data over and over.
type loop struct {
	data []byte
	at   int
}

func (l *loop) Read(p []byte) (int, error) {
	n := copy(p, l.data[l.at:])
	l.at = (l.at + n) % len(l.data)
	return n, nil
}
