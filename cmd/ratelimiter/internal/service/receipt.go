package service

import (
	"fmt"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter"
)

// receiptFormat holds what settling needs, so that any instance can settle any take.
// An older release wrote only the first four fields, and ignores the others.
const (
	receiptFormat     = "%d.%d.%d.%t.%d.%d.%d.%d"
	olderReceiptParts = 4
)

func formatReceipt(r ratelimiter.Result) string {
	text := fmt.Sprintf(receiptFormat, r.Cost, r.At, r.ID, r.Degraded, r.Owner, r.Quota.Limit, r.Quota.Per, r.Quota.Burst)
	if anchor := r.Quota.Anchor; !anchor.IsZero() {
		text += "@" + anchor.Format(time.RFC3339Nano) + "@" + anchor.Location().String()
	}
	return text
}

func parseReceipt(text string) (r ratelimiter.Result, ok bool) {
	text, anchor, anchored := strings.Cut(text, "@")
	r.Allowed = true
	n, err := fmt.Sscanf(text, receiptFormat, &r.Cost, &r.At, &r.ID, &r.Degraded, &r.Owner, &r.Quota.Limit, &r.Quota.Per, &r.Quota.Burst)
	if err == nil && anchored {
		r.Quota.Anchor, err = parseAnchor(anchor)
	}
	return r, err == nil && r.Quota.Validate() == nil || n == olderReceiptParts && strings.Count(text, ".") == olderReceiptParts-1
}

func parseAnchor(text string) (time.Time, error) {
	date, name, _ := strings.Cut(text, "@")
	anchor, err := time.ParseInLocation(time.RFC3339, date, time.UTC)
	if err != nil || name == "" { // it has only an offset
		return anchor, err
	}
	zone, err := time.LoadLocation(name)
	if err != nil {
		return anchor, err
	}
	return anchor.In(zone), nil
}
