package main

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAThirdPageNeedsAnHourToPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sent := 0
		p := newPager(func(string) { sent++ })
		defer p.Close()

		p.Page("alice")
		p.Page("alice")
		synctest.Sleep(time.Hour - time.Nanosecond)
		p.Page("alice")
		assert.Equal(t, 2, sent)

		synctest.Sleep(time.Nanosecond)
		p.Page("alice")
		assert.Equal(t, 3, sent)
	})
}

func Example() {
	main()
	// Output:
	// paging alice
	// paging alice
}
