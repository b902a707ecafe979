package httplimit

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestExpiredEntriesDoNotPileUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l List
		for i := range 10_000 {
			l.AddFor(10*time.Second, strconv.Itoa(i))
			time.Sleep(time.Second)
		}
		assert.LessOrEqual(t, len(l.expiry), 20)
	})
}
