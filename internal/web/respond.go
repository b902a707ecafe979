package web

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/requestlimit"
)

// A Responder says a decision in HTTP. The zero Responder sends only Retry-After, and a plain refusal.
type Responder struct {
	Style   Style
	Origins Origins

	// These make up the answer to a request that is over the limit. They default to 429, its name, and plain text.
	Status      int
	Message     string
	ContentType string

	// JSON makes an object of the text of any refusal.
	JSON bool
}

// Decided reports whether err is a limit's answer, rather than a failure to get one.
func Decided(err error) bool { return err == nil || errors.Is(err, ratelimiter.ErrCostTooLarge) }

// RetryAfter is the value of that header, in seconds. It is 0, and there is no
// such header, unless this is a refusal that waiting can mend.
func RetryAfter(d *requestlimit.Decision) int64 {
	if d.Allowed || d.Err != nil || d.Result.RetryAfter == algorithms.Never {
		return 0
	}
	return max(Seconds(d.Result.RetryAfter), 1)
}

// Seconds rounds up, so that whoever waits that long is not early.
func Seconds(d time.Duration) int64 {
	s := int64(d / time.Second)
	if d%time.Second > 0 {
		s++
	}
	return s
}

// A requestError is a [requestlimit.ErrAmbiguous] that says more. Its text goes to the client.
type requestError struct {
	status int
	text   string
}

func (e *requestError) Error() string { return "ratelimiter: " + e.text }
func (*requestError) Unwrap() error   { return requestlimit.ErrAmbiguous }

// StatusOf is 200 for a request that is allowed.
func (rs *Responder) StatusOf(d *requestlimit.Decision) int {
	switch {
	case d.Allowed:
		return http.StatusOK
	case d.OverLimit():
		return cmp.Or(rs.Status, http.StatusTooManyRequests)
	}
	status, _ := describeFailure(d.Err)
	return status
}

// describeFailure never repeats the text of a storage's error.
func describeFailure(err error) (status int, text string) {
	if e, ok := errors.AsType[*requestError](err); ok {
		return e.status, http.StatusText(e.status) + ": " + e.text + "\n"
	}
	if errors.Is(err, requestlimit.ErrAmbiguous) {
		return http.StatusBadRequest, "Bad Request: its path or key can be read in too many ways\n"
	}
	return http.StatusServiceUnavailable, "Service Unavailable\n"
}

// PlainText is the content type of a refusal, unless the user chose another.
const PlainText = "text/plain; charset=utf-8"

// Refusal returns the body that refuses a request.
func (rs *Responder) Refusal(d *requestlimit.Decision) (contentType, body string) {
	switch {
	case !d.OverLimit():
		_, body = describeFailure(d.Err)
	case rs.Message != "":
		contentType, body = rs.ContentType, rs.Message
	case rs.Status != 0:
		contentType, body = rs.ContentType, http.StatusText(rs.Status)+"\n"
	default:
		contentType, body = rs.ContentType, "Too Many Requests\n"
	}
	if !rs.JSON {
		return cmp.Or(contentType, PlainText), body
	}
	object, _ := json.Marshal(struct { // a string and a number never fail
		Error      string `json:"error"`
		RetryAfter int64  `json:"retryAfter,omitzero"`
	}{strings.TrimSpace(body), RetryAfter(d)})
	return cmp.Or(contentType, "application/json"), string(object) + "\n"
}

// EachHeader calls add for each header of the answer, for a server other than net/http's.
func (rs *Responder) EachHeader(request Lines, d *requestlimit.Decision, add func(name, value string)) {
	rs.Style.each(rs.Style.Families, nil, d, add)
	if rs.Origins != nil {
		rs.eachCORSHeader(request("Origin"), d, add)
	}
}

// SetHeaders puts the limit headers and Retry-After in h. If d is an allowance and h already
// tells of a stricter limit, that stays.
func (rs *Responder) SetHeaders(h http.Header, r *http.Request, d *requestlimit.Decision) {
	if d.Allowed && d.Name == "" {
		return
	}
	families := rs.Style.Families
	if len(h) > 0 {
		families = rs.Style.replaceLooser(h, d)
	}
	values := make([]string, 0, 4) // one allocation for the usual headers
	rs.Style.each(families, r, d, func(name, value string) {
		values = append(values, value)
		n := len(values)
		h[name] = values[n-1 : n : n]
	})
	if rs.Origins == nil {
		return
	}
	rs.eachCORSHeader(r.Header["Origin"], d, func(name, value string) {
		if name == "Vary" || name == "Access-Control-Expose-Headers" { // lists, which other middleware may have begun
			h.Add(name, value)
		} else {
			h.Set(name, value)
		}
	})
}

var plainTextLines = []string{PlainText} // shared by all refusals, which saves each an allocation

// Refuse writes a refusal whose headers have been set.
func (rs *Responder) Refuse(w http.ResponseWriter, r *http.Request, d *requestlimit.Decision) {
	contentType, body := rs.Refusal(d)
	if contentType == PlainText {
		w.Header()["Content-Type"] = plainTextLines
	} else {
		w.Header().Set("Content-Type", contentType)
	}
	discardBody(w, r)
	w.WriteHeader(rs.StatusOf(d))
	_, _ = io.WriteString(w, body) // a client that has left needs no answer
}

// Respond sets the headers, and writes the refusal if there is one.
func (rs *Responder) Respond(w http.ResponseWriter, r *http.Request, d *requestlimit.Decision) {
	rs.SetHeaders(w.Header(), r, d)
	if !d.Allowed {
		rs.Refuse(w, r, d)
	}
}

// RefuseWith runs write, which may read the body, and sends status unless that writes one of its own.
func RefuseWith(w http.ResponseWriter, r *http.Request, status int, write func(http.ResponseWriter)) {
	watched := WatchStatus(w, status, func(int) { discardBody(w, r) })
	write(watched)
	watched.Begin()
}

const (
	// A refusal waits this long for a small body, so as to keep the connection.
	bodyGrace    = 10 * time.Millisecond
	maxSmallBody = 256 << 10

	// LingerTimeout is how long the rest of a body is read after the answer. To close on a
	// client that is still sending resets the connection, which can lose the answer.
	LingerTimeout = 2 * time.Second
)

// discardBody lets a refusal go out at once. To keep an HTTP/1 connection, net/http would
// first read the request's body, for as long as the client cares to take.
func discardBody(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength == 0 || r.ProtoMajor != 1 || r.Body == nil {
		return
	}
	control := http.NewResponseController(w)
	// To read the body of a client that expects a 100 would ask it to send one.
	if r.Header["Expect"] == nil && r.ContentLength <= maxSmallBody && control.SetReadDeadline(time.Now().Add(bodyGrace)) == nil {
		if _, err := io.CopyN(io.Discard, r.Body, maxSmallBody+1); errors.Is(err, io.EOF) && control.SetReadDeadline(time.Time{}) == nil {
			return
		}
	}
	w.Header().Set("Connection", "close")
	_ = control.SetReadDeadline(time.Now().Add(LingerTimeout)) // without one, the server's own timeouts apply
}
