package main

import (
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAUsersDownloadsShareOneRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handler, start := downloads(), time.Now()
		seconds := map[string]float64{"ada": 20, "bob": 10}
		var clients sync.WaitGroup
		for _, user := range []string{"ada", "ada", "bob"} {
			clients.Go(func() {
				w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
				r.SetBasicAuth(user, "")
				handler(w, r)
				assert.Equal(t, len(file), w.Body.Len())
				assert.InDelta(t, seconds[user], time.Since(start).Seconds(), 0.25)
			})
		}
		clients.Wait()
	})
}
