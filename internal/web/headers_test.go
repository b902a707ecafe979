package web

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/requestlimit"
)

func decision(name string, r ratelimiter.Result) *requestlimit.Decision {
	return &requestlimit.Decision{Allowed: r.Allowed, Name: name, Result: r}
}

func TestEachFamilyKeepsTheStricterLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		responder := Responder{Style: Style{Families: Standard | GitHub | IETF}}
		require.NoError(t, responder.Style.AddOwn("Quota", "Left", ""))
		headersOf := func(decisions ...*requestlimit.Decision) http.Header {
			h := http.Header{}
			for _, d := range decisions {
				responder.SetHeaders(h, nil, d)
			}
			return h
		}
		strict := decision("a;r=99", ratelimiter.Result{Allowed: true, Limit: 3, Remaining: 2, Per: time.Hour, ResetAfter: time.Hour})
		loose := decision("b", ratelimiter.Result{Allowed: true, Limit: 20_000, Remaining: 10_000, Per: time.Minute, ResetAfter: time.Minute})
		refusal := decision("c", ratelimiter.Result{Limit: 20, Remaining: 10, Per: time.Minute, RetryAfter: time.Second})
		assert.Len(t, headersOf(strict), 3+4+2+2)
		assert.Equal(t, []string{"20000", "10000"}, []string{headersOf(loose).Get("Quota"), headersOf(loose).Get("Left")})
		assert.Equal(t, headersOf(strict), headersOf(strict, loose))
		assert.Equal(t, headersOf(strict), headersOf(loose, strict))
		assert.Equal(t, headersOf(strict), headersOf(strict, decision("cloner", ratelimiter.Result{Allowed: true})))
		assert.Equal(t, headersOf(refusal), headersOf(strict, refusal))
	})
}

func TestPlainRefusal(t *testing.T) {
	for _, c := range []struct {
		err        error
		status     int
		retryAfter string
	}{{nil, 429, "1"}, {ratelimiter.ErrCostTooLarge, 429, ""}, {ratelimiter.ErrStorage, 503, ""}, {requestlimit.ErrAmbiguous, 400, ""}} {
		w := httptest.NewRecorder()
		new(Responder).Respond(w, new(http.Request), &requestlimit.Decision{Err: c.err})
		assert.Equal(t, c.status, w.Code)
		assert.Equal(t, c.retryAfter, w.Header().Get("Retry-After"))
	}
}

func TestNumbersAreWrittenAsStrconvWritesThem(t *testing.T) {
	for n := range maxSmall + 2 {
		require.Equal(t, strconv.Itoa(n), number(int64(n)))
	}
}
