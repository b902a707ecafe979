package service

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAShutdownFitsInThirtySeconds(t *testing.T) {
	for delay, total := range map[time.Duration]time.Duration{
		0: 20 * time.Second, 2 * time.Second: 22 * time.Second, maxShutdownDelay: 25 * time.Second,
	} {
		synctest.Test(t, func(t *testing.T) {
			s := &service{shutdownDelay: delay, log: slog.New(slog.DiscardHandler)}
			s.proxied.begin() // and it never ends
			began := time.Now()
			assert.ErrorContains(t, s.shutdown(nil, true), "still under way")
			assert.Equal(t, total, time.Since(began))
		})
	}
}
