package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
)

const (
	header   = "customer,start,end,used,credit,overage\n"
	december = "acme,1999-12-15T00:00:00Z,2000-01-15T00:00:00Z,"
	january  = "acme,2000-01-15T00:00:00Z,2000-02-15T00:00:00Z,"
)

type fixture struct {
	*service
	t      *testing.T
	alerts []string
}

// withAcme runs a test from 1 January 2000, with a customer whose billing day is the 15th.
func withAcme(t *testing.T, p plan, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t}
		var err error
		f.service, err = newService(func(name string, used, limit int) {
			f.alerts = append(f.alerts, fmt.Sprintf("%s %d/%d", name, used, limit))
		})
		require.NoError(t, err)
		defer f.limiter.Close()
		f.signUp("acme", p, time.Date(1999, time.November, 15, 0, 0, 0, 0, time.UTC))
		test(t, f)
	})
}

func sleepUntil(month time.Month, day int) {
	synctest.Sleep(time.Until(time.Date(2000, month, day, 0, 0, 0, 0, time.UTC)))
}

func (f *fixture) call(units int) ratelimiter.Result {
	r, err := f.charge(f.t.Context(), "acme", units)
	assert.NoError(f.t, err)
	return r
}

func (f *fixture) correct(charged ratelimiter.Result, units int) {
	require.NoError(f.t, f.settle(f.t.Context(), "acme", charged, units))
}

func (f *fixture) page(name string) string {
	w := httptest.NewRecorder()
	f.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/usage?customer="+name, nil))
	return strings.TrimSpace(w.Body.String())
}

func (f *fixture) csv() string {
	var b strings.Builder
	require.NoError(f.t, f.export(&b, time.Now()))
	return b.String()
}

func TestThePageShowsAnUnusedMonthAndADowngrade(t *testing.T) {
	withAcme(t, pro, func(t *testing.T, f *fixture) {
		assert.Equal(t, "0 of 1000 units used until 2000-01-15T00:00:00Z", f.page("acme"))

		f.call(300)
		f.changePlan("acme", free)
		assert.Equal(t, "300 of 100 units used until 2000-01-15T00:00:00Z", f.page("acme"))
		assert.False(t, f.call(1).Allowed)

		sleepUntil(time.January, 15)
		assert.Equal(t, "0 of 100 units used until 2000-02-15T00:00:00Z", f.page("acme"))
		assert.Equal(t, header+december+"300,0,0\n", f.csv(), "a downgrade makes no overage of past use")
	})
}

func TestEachCustomerHasTheirOwnBillingDay(t *testing.T) {
	withAcme(t, free, func(t *testing.T, f *fixture) {
		f.signUp("kobe", free, time.Date(1999, time.December, 31, 0, 0, 0, 0, time.FixedZone("JST", 9*60*60)))
		sleepUntil(time.February, 1)
		f.call(7)
		assert.Equal(t, "7 of 100 units used until 2000-02-15T00:00:00Z", f.page("acme"))
		assert.Equal(t, "0 of 100 units used until 2000-02-29T00:00:00+09:00", f.page("kobe"))
	})
}

func TestAStrangerIsRefused(t *testing.T) {
	withAcme(t, free, func(t *testing.T, f *fixture) {
		_, err := f.charge(t.Context(), "nobody", 1)
		assert.ErrorContains(t, err, "no customer")
		assert.Equal(t, "404 page not found", f.page("nobody"))
	})
}

func TestTheAlertFiresOncePerCrossing(t *testing.T) {
	withAcme(t, free, func(t *testing.T, f *fixture) {
		first := f.call(79)
		assert.Empty(t, f.alerts)
		f.call(1)
		f.call(1)
		assert.Equal(t, []string{"acme 80/100"}, f.alerts)

		f.correct(first, 10) // back under the threshold
		f.correct(f.call(10), 75)
		assert.Equal(t, []string{"acme 80/100", "acme 87/100"}, f.alerts)

		sleepUntil(time.January, 15)
		f.changePlan("acme", pro)
		f.call(1500)
		f.call(1)
		assert.Equal(t, []string{"acme 80/100", "acme 87/100", "acme 1500/1000"}, f.alerts)
	})
}

func TestParallelCallsAlertOnceAndAreAllBilled(t *testing.T) {
	withAcme(t, pro, func(t *testing.T, f *fixture) {
		var calls sync.WaitGroup
		for range 120 {
			calls.Go(func() { f.call(10) })
		}
		calls.Wait()
		assert.Equal(t, []string{"acme 800/1000"}, f.alerts)

		assert.Equal(t, header, f.csv(), "the month is still open")
		sleepUntil(time.January, 15)
		assert.Equal(t, header+december+"1200,0,200\n", f.csv())
	})
}

func TestACallThatTheMinuteRefusesIsNotBilled(t *testing.T) {
	for _, p := range []plan{free, pro} {
		withAcme(t, p, func(t *testing.T, f *fixture) {
			for range p.callsPerMinute {
				require.True(t, f.call(1).Allowed)
			}
			assert.Equal(t, time.Minute, f.call(1).RetryAfter)
			sleepUntil(time.January, 15)
			assert.Equal(t, fmt.Sprintf("%s%s%d,0,0\n", header, december, p.callsPerMinute), f.csv())
		})
	}
}

func TestATopUpLastsUntilTheBillingDay(t *testing.T) {
	withAcme(t, free, func(t *testing.T, f *fixture) {
		estimate := f.call(70)
		assert.False(t, f.call(50).Allowed)

		f.topUp("acme", 100)
		f.correct(estimate, 90)
		assert.True(t, f.call(50).Allowed)
		assert.Empty(t, f.alerts, "the threshold has moved, also for the earlier take")
		assert.Equal(t, "140 of 200 units used until 2000-01-15T00:00:00Z", f.page("acme"))

		sleepUntil(time.January, 15)
		assert.Equal(t, "0 of 100 units used until 2000-02-15T00:00:00Z", f.page("acme"))
		assert.Equal(t, header+december+"140,100,0\n", f.csv())
	})
}

func TestALateSettlementIsBilledToTheMonthOfItsTake(t *testing.T) {
	withAcme(t, pro, func(t *testing.T, f *fixture) {
		sleepUntil(time.January, 14)
		tooLow, tooHigh := f.call(900), f.call(50)

		sleepUntil(time.January, 16)
		f.call(5)
		f.correct(tooLow, 1100)
		f.correct(tooHigh, 20)
		assert.Equal(t, "205 of 1000 units used until 2000-02-15T00:00:00Z", f.page("acme"),
			"the limiter has only this month to charge the extra 200 to")

		sleepUntil(time.February, 15)
		assert.Equal(t, header+december+"1120,0,120\n"+january+"5,0,0\n", f.csv())
	})
}

// The output has today's date, so it cannot be an Example's.
func TestTheProgramPrintsTheWholeStory(t *testing.T) {
	out, err := os.Create(filepath.Join(t.TempDir(), "stdout"))
	require.NoError(t, err)
	defer out.Close()
	defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
	os.Stdout = out

	main()

	printed, err := os.ReadFile(out.Name())
	require.NoError(t, err)
	for _, want := range []string{"alert: acme has used 90 of 100", "allowed false", "1320 of 1100 units", ",1320,100,220\n"} {
		assert.Contains(t, string(printed), want)
	}
}
