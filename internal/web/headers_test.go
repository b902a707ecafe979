package web

import (
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

func TestEveryWayToSetHeadersAgrees(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 2))
		numbers := []int{0, 1, 9, 10, 99, 100, 999, 1000, 9999, maxSmall, maxSmall + 1, 1 << 30}
		number := func() int { return numbers[random.IntN(len(numbers))] }
		wait := func() time.Duration {
			if random.IntN(10) == 0 {
				return algorithms.Never
			}
			return time.Duration(number())*time.Second + time.Duration(random.IntN(2))
		}
		var shortCuts int
		for range 5000 {
			a := Answer{Result: ratelimiter.Result{Allowed: random.IntN(2) == 0, Limit: number(), Per: wait(), ResetAfter: wait()}}
			if a.Result.Remaining = min(number(), a.Result.Limit); !a.Allowed() {
				a.Result.RetryAfter = wait()
			}
			style := Style{Families: []Families{Standard, Families(random.IntN(int(AllFamilies) + 1))}[random.IntN(2)]}

			set, each, usual := http.Header{}, http.Header{}, http.Header{}
			style.Set(set, nil, &a, nil)
			style.Each(&a, nil, func(name string, value []byte) { each.Add(name, string(value)) })
			require.Equal(t, set, each)
			if style.SetFast(usual, &a.Result) {
				shortCuts++
				require.Equal(t, set, usual)
			} else {
				require.Empty(t, usual)
			}
		}
		assert.Greater(t, shortCuts, 500)
	})
}

func TestEachFamilyKeepsTheStricterLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		style := Style{Families: Standard | GitHub | IETF}
		require.NoError(t, style.AddOwn("Quota", "Left", ""))
		headersOf := func(answers ...*Answer) http.Header {
			h := http.Header{}
			for _, a := range answers {
				style.Set(h, nil, a, nil)
			}
			return h
		}
		strict := &Answer{Policy: "a;r=99", Result: ratelimiter.Result{Allowed: true, Limit: 3, Remaining: 2, Per: time.Hour, ResetAfter: time.Hour}}
		loose := &Answer{Result: ratelimiter.Result{Allowed: true, Limit: 20, Remaining: 10, Per: time.Minute, ResetAfter: time.Minute}}
		refusal := &Answer{Result: ratelimiter.Result{Limit: 20, Remaining: 10, Per: time.Minute, RetryAfter: time.Second}}
		assert.Equal(t, headersOf(strict), headersOf(strict, loose))
		assert.Equal(t, headersOf(strict), headersOf(loose, strict))
		assert.Equal(t, headersOf(strict), headersOf(strict, &Answer{Result: ratelimiter.Result{Allowed: true}}))
		assert.Equal(t, headersOf(refusal), headersOf(strict, refusal))
	})
}

func TestPlainRefusal(t *testing.T) {
	for _, c := range []struct {
		err        error
		status     int
		retryAfter string
	}{{nil, 429, "1"}, {ratelimiter.ErrCostTooLarge, 429, ""}, {ratelimiter.ErrStorage, 503, ""}, {ErrAmbiguous, 400, ""}} {
		w := httptest.NewRecorder()
		new(Style).Set(w.Header(), nil, &Answer{Err: c.err}, nil)
		Refuse(w, new(http.Request), &Answer{Err: c.err}, "")
		assert.Equal(t, c.status, w.Code)
		assert.Equal(t, c.retryAfter, w.Header().Get("Retry-After"))
	}
}
