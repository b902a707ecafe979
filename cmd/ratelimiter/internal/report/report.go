// Package report is what a replay found, and its forms: JSON, a table for a terminal, and a web page.
package report

import (
	"net/netip"
	"time"
)

// A Report is the result of a replay. Its JSON form is a promise to users' scripts.
// Keys, file names and the skipped line are a log's own text: whatever shows them must escape them.
type Report struct {
	Lines        int       `json:"lines"`   // all that were read, apart from blank ones
	Skipped      int       `json:"skipped"` // those of them that could not be understood
	FirstSkipped *Line     `json:"firstSkipped,omitempty"`
	From         time.Time `json:"from"`    // of the first request
	To           time.Time `json:"to"`      // of the last
	Refused      int       `json:"refused"` // requests that a rule other than a shadow refused

	// Suggesting means that there was no rule file. The Rules then refuse nobody and have no Limit:
	// they only measure each client address over a second, a minute and an hour.
	Suggesting bool `json:"suggesting,omitempty"`

	// Proxy is, when suggesting, a private address whose X-Forwarded-For named the clients.
	Proxy netip.Addr `json:"proxy,omitzero"`

	Warnings []string `json:"warnings,omitempty"` // whole sentences about the log
	Rules    []Rule   `json:"rules"`
}

// A Line is a place in a log.
type Line struct {
	File   string `json:"file"`
	Number int    `json:"number"`
	Text   string `json:"text"` // cut to a few hundred bytes
}

// A Rule is what one rule would have done.
type Rule struct {
	Name      string `json:"name"`
	Algorithm string `json:"algorithm"`       // as a rule file spells it
	Limit     *int   `json:"limit,omitempty"` // the rule's own, not a plan's or an override's
	Burst     int    `json:"burst,omitempty"`
	Interval  string `json:"interval,omitempty"` // in words, such as "1 minute"; none for requests in flight
	Shadow    bool   `json:"shadow,omitempty"`   // then Refused counts those that it would have refused

	Matched     int `json:"matched"` // requests
	Refused     int `json:"refused"`
	Held        int `json:"held,omitempty"` // requests that waited, and were then allowed
	Keys        int `json:"keys"`
	KeysRefused int `json:"keysRefused"` // those that were refused at least once

	Warnings []string `json:"warnings,omitempty"` // whole sentences on why the log cannot judge this rule well

	Top         []Key        `json:"top"`         // up to 10, the most refused first; when suggesting, the highest peak first
	Suggestions []Suggestion `json:"suggestions"` // for none of the keys, 0.1% and 1%
	Algorithms  []Outcome    `json:"algorithms"`  // each at the rule's limit, its own included, as if there were no other rule

	Peaks    []Peak   `json:"peaks"` // by rising Peak
	Timeline Timeline `json:"timeline"`
}

// A Key is one caller under a rule.
type Key struct {
	Key          string    `json:"key"` // a credential is only a fingerprint
	Matched      int       `json:"matched"`
	Refused      int       `json:"refused"`
	Peak         int       `json:"peak"` // the lowest limit that would never have refused it
	FirstRefused time.Time `json:"firstRefused,omitzero"`
	LastRefused  time.Time `json:"lastRefused,omitzero"`
}

// A Suggestion is the lowest limit that would have refused no more than a share of the keys.
type Suggestion struct {
	PercentOfKeys float64 `json:"percentOfKeys"` // 0, 0.1 or 1
	Limit         int     `json:"limit"`
	Burst         int     `json:"burst,omitempty"` // if the rule has one, in the same proportion to the limit
	KeysRefused   int     `json:"keysRefused"`
}

// An Outcome is what one algorithm would have refused.
type Outcome struct {
	Algorithm   string `json:"algorithm"`
	Refused     int    `json:"refused"`
	KeysRefused int    `json:"keysRefused"`
}

// A Peak counts the keys that have one [Key.Peak].
type Peak struct {
	Peak int `json:"peak"`
	Keys int `json:"keys"`
}

// A Timeline counts a rule's requests in equal steps of time. It has at most 240, and all of a report's have the same.
type Timeline struct {
	From        time.Time `json:"from"`
	StepSeconds int64     `json:"stepSeconds"`
	Allowed     []int     `json:"allowed"` // by this rule, whatever the others said
	Refused     []int     `json:"refused"`
}
