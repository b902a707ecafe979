// Tiers sells an API by plan: so many calls a minute, and so many units from one billing day to the next.
// The limiter enforces the plans, and a ledger that hears of every charge is what gets billed.
package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"time"
)

func main() {
	s, err := newService(func(name string, used, limit int) {
		fmt.Printf("alert: %s has used %d of %d\n", name, used, limit)
	})
	if err != nil {
		log.Panic(err)
	}
	defer s.limiter.Close()

	call := func(units int) {
		r, err := s.charge(context.Background(), "acme", units)
		if err != nil {
			log.Panic(err)
		}
		fmt.Printf("a call of %d units: allowed %t, used %d of %d\n", units, r.Allowed, r.Used, r.Limit)
	}

	s.signUp("acme", free, time.Now())
	call(90)
	call(30)
	s.topUp("acme", 100)
	call(30)
	s.changePlan("acme", pro)
	call(1200)

	page := httptest.NewRecorder()
	s.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/usage?customer=acme", nil))
	fmt.Print("\nThe usage page:\n", page.Body)

	fmt.Println("\nThe ledger, once the month has ended:")
	if err := s.export(os.Stdout, time.Now().AddDate(0, 2, 0)); err != nil {
		log.Panic(err)
	}
}
