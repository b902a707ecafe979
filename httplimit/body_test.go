package httplimit_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimiter/ratelimiter/httplimit"
)

const (
	asJSON  = "application/json"
	asForm  = "application/x-www-form-urlencoded"
	asParts = "multipart/form-data; boundary=b"
)

func post(contentType, body string) edit {
	return func(r *http.Request) {
		r.Method, r.Body, r.ContentLength = http.MethodPost, io.NopCloser(strings.NewReader(body)), int64(len(body))
		r.Header.Set("Content-Type", contentType)
	}
}

func parts(namesAndValues ...string) (body string) {
	for i := 0; i < len(namesAndValues); i += 2 {
		body += fmt.Sprintf("--b\r\nContent-Disposition: form-data; name=%q\r\n\r\n%s\r\n", namesAndValues[i], namesAndValues[i+1])
	}
	return body + "--b--\r\n"
}

func query(raw string) edit   { return func(r *http.Request) { r.URL.RawQuery = raw } }
func chunked(r *http.Request) { r.ContentLength = -1 }

var echo = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		w.WriteHeader(http.StatusTeapot)
	}
	_, _ = w.Write(body)
})

func byUser(t *testing.T, opts httplimit.Options) http.Handler {
	opts.Key = httplimit.BodyField("user")
	return httplimit.New(perMinute(t, 1), opts).Handler(echo)
}

func TestNoSpellingOfABodyFieldEscapes(t *testing.T) {
	for name, spelling := range map[string]edit{
		"JSON":                   post(asJSON, `{"password": "x", "user": "alice"}`),
		"escapes":                post(asJSON, `{"\u0075ser": "\u0041lice "}`),
		"letter case":            post(asJSON, `{"UſER": "ALICE"}`),
		"separators":             post(asJSON, `{"u_ser": "alice"}`),
		"first of two":           post(asJSON, `{"user": "alice", "user": "decoy"}`),
		"in the middle":          post(asJSON, `{"user": "a", "User": "alice", "user": "b", "user": null}`),
		"after a nested decoy":   post(asJSON, `{"a": {"user": "decoy"}, "b": ["user", "decoy"], "user": "alice"}`),
		"in an array":            post(asJSON, `{"user": [["alice"]]}`),
		"in an operator":         post(asJSON, `{"user": {"$eq": "alice"}}`),
		"byte order mark":        post(asJSON, "\uFEFF \n"+`{"user": "alice"}`),
		"trailing text":          post(asJSON, `{"user": "alice"} {`),
		"invalid UTF-8":          post(asJSON, "{\"a\": \"\xff\", \"user\": \"alice\"}"),
		"JSON as a form":         post(asForm, `{"user": "alice", "x": "&user=decoy&"}`),
		"JSON as text":           post("text/plain", `{"user": "alice"}`),
		"JSON as parts":          post(asParts, `{"user": "alice"}`),
		"form":                   post(asForm+"; charset=UTF-8", "password=x&user=alice"),
		"form with escapes":      post(asForm, "%55ser=+%61lice"),
		"form with two":          post(asForm, "user=&user=decoy;user=alice"),
		"form with a list":       post(asForm, "user[0]=alice"),
		"form as JSON":           post(asJSON, "user=alice"),
		"parts":                  post(asParts, parts("photo", "\x00\x01", "user", "decoy", "User", "alice")),
		"in the query":           all(post(asForm, "user=decoy"), query("user=alice")),
		"only in the query":      query("user=decoy&user=alice"),
		"of unknown length":      all(post(asJSON, `{"user": "alice"}`), chunked),
		"at the end of the most": post(asForm, "a="+strings.Repeat("x", 64<<10-13)+"&user=alice"),
	} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, byUser(t, httplimit.Options{}))
			sent, _ := io.ReadAll(request(spelling).Body)
			assert.Equal(t, reply{status: 200, body: string(sent)}, withoutHeader(s.send(spelling)))
			assert.Equal(t, []int{429, 200}, s.statuses(post(asForm, "user=alice"), post(asForm, "user=bob")))
		})
	}
}

func withoutHeader(r reply) reply { return reply{status: r.status, body: r.body} }

func TestABodyInWhichAFieldCouldHideIsRefused(t *testing.T) {
	large, many := `{"a": "`+strings.Repeat("x", 64<<10)+`", "user": "alice"}`, ""
	for i := range 17 {
		many += "&user=" + strconv.Itoa(i)
	}
	for name, c := range map[string]struct {
		status int
		body   edit
	}{
		"large":               {413, post(asJSON, large)},
		"large and chunked":   {413, all(post(asJSON, large), chunked, query("user=decoy"))},
		"compressed":          {415, all(post(asJSON, "user=decoy"), header("Content-Encoding", "br"))},
		"XML":                 {415, all(post("application/xml", "<a><User>alice</User></a>"), query("user=decoy"))},
		"a part in base64":    {400, post(asParts, strings.Replace(parts("user", "YWxpY2U="), "Content-", "Content-Transfer-Encoding: base64\r\nContent-", 1))},
		"two boundaries":      {400, post(asParts+"; boundary*=utf-8''c", parts("user", "alice"))},
		"UTF-16":              {415, post(asJSON, "{\x00}\x00")},
		"UTF-7":               {415, post(asJSON+"; charset=utf-7", `{"user": "+AGE-lice"}`)},
		"as Python takes it":  {400, post(asJSON, `{"user": "decoy", "a": NaN, "user": "alice"}`)},
		"after a comment":     {400, post(asJSON, `/**/{"user": "alice"}`)},
		"parts without names": {400, post(asParts, strings.Replace(parts("user", "alice"), "form-data;", "form-data; name=x;", 1))},
		"too many":            {400, post(asForm, many)},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, c.status, serve(t, byUser(t, httplimit.Options{})).send(c.body).status)

			sent, _ := io.ReadAll(request(c.body).Body)
			shadow := byUser(t, httplimit.Options{Shadow: true, OnRefused: func(*http.Request, httplimit.Decision) {}})
			assert.Equal(t, reply{status: 200, body: string(sent)}, withoutHeader(serve(t, shadow).send(c.body)))
		})
	}
}

func TestAHandlerInShadowGetsTheErrorOfABody(t *testing.T) {
	cutShort := func(r *http.Request) {
		r.Body = io.NopCloser(iotest.TimeoutReader(strings.NewReader("user=al"))) // which fails only once
	}
	assert.Equal(t, 400, record(byUser(t, httplimit.Options{}), cutShort).status)
	assert.Equal(t, 418, record(byUser(t, httplimit.Options{Shadow: true, OnRefused: func(*http.Request, httplimit.Decision) {}}), cutShort).status)
}

func TestBodyFieldBesideOtherCode(t *testing.T) {
	t.Run("a request without it goes by its address", func(t *testing.T) {
		s := serve(t, byUser(t, httplimit.Options{}))
		assert.Equal(t, []int{200, 429, 200}, s.statuses(post(asJSON, `{"name": "a"}`), nil, post(asJSON, `{"user": 7e2}`)))
		assert.Equal(t, 429, s.send(post(asForm, "user=700")).status)
	})
	t.Run("after the form has been parsed", func(t *testing.T) {
		h := byUser(t, httplimit.Options{})
		s := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			assert.NoError(t, r.ParseForm())
			h.ServeHTTP(w, r)
		}))
		assert.Equal(t, []int{200, 200, 429}, s.statuses(post(asForm, "user=a"), post(asForm, "user=b"), post(asForm, "user=c&user=a")))
	})
	t.Run("beside a repeated header that is empty", func(t *testing.T) {
		user, org := httplimit.BodyField("user"), httplimit.Header("Org")
		s := limited(t, 1, httplimit.Options{Key: func(r *http.Request) string { return httplimit.Join(user(r), org(r)) }})
		assert.Equal(t, []int{200, 429}, s.statuses(post(asForm, "user=a"), all(post(asForm, "user=decoy&user=a"), header("Org", "", ""))))
	})
	t.Run("the handler gets a body that was first read for a second line", func(t *testing.T) {
		h := httplimit.New(perMinute(t, 1), httplimit.Options{Key: httplimit.Combine(httplimit.Header("Org"), httplimit.BodyField("user"))}).Handler(echo)
		assert.Equal(t, "user=a", serve(t, h).send(post(asForm, "user=a"), header("Org", "", "x", "y")).body)
	})
	t.Run("a key function of one's own puts the body back", func(t *testing.T) {
		h := httplimit.New(perMinute(t, 1), httplimit.Options{Key: func(r *http.Request) string {
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(body))
			return string(body)
		}}).Handler(echo)
		assert.Equal(t, "alice", serve(t, h).send(post(asForm, "alice"), header("Accept", "a", "b")).body)
	})
	t.Run("in a combined key", func(t *testing.T) {
		s := limited(t, 1, httplimit.Options{Key: httplimit.Combine(httplimit.Header("Org"), httplimit.BodyField("user"), httplimit.BodyField("site"))})
		assert.Equal(t, []int{200, 429, 200}, s.statuses(
			all(post(asForm, "user=a&user=b&site=1&site=2"), header("Org", "x", "y")),
			all(post(asForm, "user=b&site=1"), header("Org", "y")),
			all(post(asForm, "user=b&site=3"), header("Org", "y"))))
	})
}

func FuzzBodyField(f *testing.F) {
	for _, body := range []string{`{"user": "alice"}`, "user=alice&User=bob", parts("user", "alice")} {
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		for contentType, read := range readersOfUser {
			limiter := perMinute(t, 1)
			h := httplimit.New(limiter, httplimit.Options{Key: httplimit.BodyField("user")}).Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				if user := strings.TrimSpace(read(r)); user != "" && !strings.ContainsFunc(user, func(c rune) bool { return c >= '~' }) {
					assert.False(t, limiter.GetOrAdd(strings.ToLower(user)).Allow(), "%q was not charged", user)
				}
			}))
			record(h, post(contentType, body))
		}
	})
}

// readersOfUser are handlers as people write them in Go.
var readersOfUser = map[string]func(*http.Request) string{
	asForm:  func(r *http.Request) string { return r.FormValue("user") },
	asParts: func(r *http.Request) string { return r.FormValue("user") },
	asJSON: func(r *http.Request) string {
		var login struct{ User string }
		_ = json.NewDecoder(r.Body).Decode(&login) // some handlers go on regardless
		return login.User
	},
}

func BenchmarkBodyField(b *testing.B) {
	const login = `"user": "alice@example.com", "password": "correct horse battery staple"`
	for name, body := range map[string]edit{
		"JSON":                   post(asJSON, "{"+login+"}"),
		"form":                   post(asForm, "user=alice%40example.com&password=correct+horse+battery+staple"),
		"64 KB of JSON":          post(asJSON, "{"+strings.Repeat(`"a":1,`, 10_000)+login+"}"),
		"64 KB of a form":        post(asForm, strings.Repeat("a=1&", 16_000)+"user=alice"),
		"64 KB with 16 accounts": post(asForm, strings.Repeat("a=1&", 16_000)+"user="+strings.Join(strings.Split("abcdefghijklmnop", ""), "&user=")),
	} {
		b.Run(name, func(b *testing.B) {
			h, w, r := httplimit.New(perMinute(b, 1e9), httplimit.Options{Key: httplimit.BodyField("user")}).Handler(ok), sink{}, request()
			b.ReportAllocs()
			for b.Loop() {
				clear(w)
				body(r)
				h.ServeHTTP(w, r)
			}
		})
	}
}
