package accesslog

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	agent    = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"
	stamp    = "[04/Mar/2025:10:20:30 +0000]"
	common   = `192.0.2.7 - ann ` + stamp + ` "GET /shop/a%20b?page=2 HTTP/1.1" 200 5120`
	combined = common + ` "https://shop.example/" "` + agent + `"`
)

var stampTime = time.Date(2025, 3, 4, 10, 20, 30, 0, time.UTC)

// A sample is the same request in one format, with whatever that format shows of it.
type sample struct {
	name, line         string
	host, client, user string
	fraction, duration time.Duration
	headers            string
}

var headerValues = map[string]string{"User-Agent": agent, "Referer": "https://shop.example/", "X-Forwarded-For": "203.0.113.1, 203.0.113.2", "X-Request-Id": "id-1"}

const (
	ms           = time.Millisecond
	envoyStart   = `[2025-03-04T10:20:30.250Z] "GET /shop/a%20b?page=2 HTTP/2" 200 - `
	envoyEnd     = `0 5120 12 11 "203.0.113.1, 203.0.113.2" "` + agent + `" "id-1" "shop.example" "10.0.0.9:80"`
	envoyHeaders = "User-Agent X-Forwarded-For X-Request-Id"
)

var samples = []sample{
	{"common", common, "", "192.0.2.7", "ann", 0, -1, ""},
	{"combined", combined, "", "192.0.2.7", "ann", 0, -1, "User-Agent Referer"},
	{"vhost_combined", "shop.example:443 " + combined, "shop.example", "192.0.2.7", "ann", 0, -1, "User-Agent Referer"},
	{"nginx image", combined + ` "203.0.113.1, 203.0.113.2"`, "", "192.0.2.7", "ann", 0, -1, "User-Agent Referer X-Forwarded-For"},
	{"nginx with other fields", combined + ` "shop.example" rt=0.012`, "", "192.0.2.7", "ann", 0, -1, "User-Agent Referer"},
	{"Traefik", combined + ` 41 "shop@file" "http://10.0.0.9:80" 12ms`, "", "192.0.2.7", "ann", 0, 12 * ms, "User-Agent Referer"},
	{"Traefik JSON", `{"ClientAddr":"192.0.2.7:5000","ClientHost":"203.0.113.1","ClientPort":"5000","ClientUsername":"ann","DownstreamContentSize":5120,` +
		`"DownstreamStatus":200,"Duration":12000000,"OriginStatus":0,"RequestCount":41,"RequestHost":"shop.example","RequestMethod":"GET",` +
		`"RequestPath":"/shop/a%20b?page=2","RequestProtocol":"HTTP/1.1","RouterName":"shop@file","StartUTC":"2025-03-04T10:20:30.25Z","level":"info","msg":"",` +
		`"request_Referer":"REDACTED","request_User-Agent":"` + agent + `","time":"2025-03-04T10:20:30Z"}`,
		"shop.example", "192.0.2.7", "ann", 250 * ms, 12 * ms, "User-Agent"},
	{"Caddy", `{"level":"info","ts":1741083630.262,"logger":"http.log.access.log0","msg":"handled request","request":{"remote_ip":"10.0.0.1","remote_port":"5000",` +
		`"client_ip":"192.0.2.7","proto":"HTTP/2.0","method":"GET","host":"shop.example","uri":"/shop/a%20b?page=2","headers":{"Referer":["REDACTED"],` +
		`"User-Agent":["` + agent + `"],"X-Request-Id":["id-1"]}},"user_id":"ann","duration":0.012,"size":5120,"status":200,"resp_headers":{"Server":["Caddy"]}}`,
		"shop.example", "192.0.2.7", "ann", 250 * ms, 12 * ms, "User-Agent X-Request-Id"},
	{"Envoy", envoyStart + envoyEnd, "shop.example", "", "", 250 * ms, 12 * ms, envoyHeaders},
	{"Istio", envoyStart + `via_upstream - "-" ` + envoyEnd + ` inbound|80|| 127.0.0.6:4100 10.0.0.9:80 [2001:db8::7]:5000 - default`,
		"shop.example", "2001:db8::7", "", 250 * ms, 12 * ms, envoyHeaders},
	{"Envoy Gateway", `{":authority":"shop.example","bytes_sent":5120,"downstream_remote_address":"192.0.2.7:5000","duration":12,"method":"GET","protocol":"HTTP/2",` +
		`"requested_server_name":null,"response_code":200,"start_time":"2025-03-04T10:20:30.250Z","user-agent":"` + agent + `",` +
		`"x-envoy-origin-path":"/shop/a%20b?page=2","x-forwarded-for":"203.0.113.1, 203.0.113.2","x-request-id":"id-1"}`,
		"shop.example", "192.0.2.7", "", 250 * ms, 12 * ms, envoyHeaders},
	{"Istio JSON", `{"authority":"shop.example","downstream_remote_address":"192.0.2.7:5000","duration":"12","method":"GET","response_code":"200",` +
		`"start_time":"2025-03-04T10:20:30.250Z","user_agent":"` + agent + `","path":"/shop/a%20b?page=2","x_forwarded_for":null,"request_id":"id-1"}`,
		"shop.example", "192.0.2.7", "", 250 * ms, 12 * ms, "User-Agent X-Request-Id"},
	{"ALB", `h2 2025-03-04T10:20:30.262000Z app/shop/0a1b 2001:db8::7:5000 10.0.0.9:80 0.001 0.010 0.000 200 200 90 5120 ` +
		`"GET https://shop.example:443/shop/a%20b?page=2 HTTP/2.0" "` + agent + `" TLS_AES_128_GCM_SHA256 TLSv1.3 arn:group "Root=1-2" "shop.example" "arn:cert" 0 ` +
		`2025-03-04T10:20:30.250000Z "forward" "-" "-" "10.0.0.9:80" "200" "-" "-" TID_3`,
		"shop.example:443", "2001:db8::7", "", 250 * ms, 12 * ms, "User-Agent"},
}

func exported(r Request) Request {
	r.headerText, r.findHeader = "", nil
	return r
}

func (s sample) check(t *testing.T, r Request, context string) {
	t.Helper()
	assert.Equal(t, Request{
		Time: stampTime.Add(s.fraction).UnixNano(), Duration: s.duration, Status: 200, WholeSeconds: s.fraction == 0,
		Method: "GET", Host: s.host, Path: "/shop/a%20b", Query: "page=2", Client: s.client, User: s.user,
	}, exported(r), context)
	for name, value := range headerValues {
		var want []string
		if strings.Contains(s.headers, name) {
			want = []string{value}
		}
		assert.Equal(t, want, r.Header(name), "%s of %s", name, context)
	}
}

func TestEachFormatAfterEachOther(t *testing.T) {
	for _, before := range samples {
		for _, s := range samples {
			var p parser
			var r Request
			p.parse(before.line, true, &r)
			require.Equal(t, hasRequest, p.parse(s.line, true, &r), s.name)
			s.check(t, r, s.name)
		}
	}
}

func TestALastLineCutAnywhereIsRightOrSkipped(t *testing.T) {
	for _, s := range samples {
		for length := range len(s.line) + 1 {
			var p parser
			var r Request
			p.parse(s.line, true, &r)
			if p.parse(strings.TrimSpace(s.line[:length]), false, &r) == hasRequest {
				s.check(t, r, s.line[:length])
			} else {
				assert.Less(t, length, len(s.line), s.name)
			}
		}
	}
}

func parseLine(t *testing.T, line string) (r Request) {
	t.Helper()
	require.Equal(t, hasRequest, new(parser).parse(line, true, &r), line)
	return r
}

func TestRequestLines(t *testing.T) {
	for text, want := range map[string][4]string{
		`GET /old`:                          {"GET", "", "/old", ""},
		`GET /a b?c d HTTP/1.0`:             {"GET", "", "/a b", "c d"},
		`GET /a b`:                          {"GET", "", "/a b", ""},
		`GET  /a  HTTP/1.1`:                 {"GET", "", "/a", ""},
		`GET /a"b" c HTTP/1.0`:              {"GET", "", `/a"b" c`, ""},
		`GET /\" 404 1 \\ HTTP/1.1`:         {"GET", "", `/" 404 1 \`, ""},
		`GET /\x22\xC3\xA9\x5C?\xZ HTTP/1`:  {"GET", "", `/"é\`, `\xZ`},
		`GET http://u@a.example?q HTTP/1.1`: {"GET", "a.example", "/", "q"},
		`GET /to/http://a.example HTTP/1.1`: {"GET", "", "/to/http://a.example", ""},
		`CONNECT a.example:443 HTTP/1.1`:    {"CONNECT", "a.example:443", "", ""},
		`OPTIONS * HTTP/1.0`:                {"OPTIONS", "", "*", ""},
	} {
		r := parseLine(t, `::1 - - `+stamp+` "`+text+`" 200 -`)
		assert.Equal(t, want, [4]string{r.Method, r.Host, r.Path, r.Query}, text)
	}
	for _, text := range []string{"", "-", "- - -", "GET", `\x16\x03\x01 /\x00`, "PRI * HTTP/2.0", "OPTIONS / RTSP/1.0", "SSH-2.0-Go", "t3 12.1.2"} {
		assert.Equal(t, noRequest, new(parser).parse(`::1 - - `+stamp+` "`+text+`" 400 0`, true, new(Request)), text)
	}
}

func TestClientsAndUsers(t *testing.T) {
	for text, want := range map[string][3]string{
		`2001:db8::1 - -`:                 {"", "2001:db8::1", ""},
		`[2001:db8::1]:5000 - ""`:         {"", "2001:db8::1", ""},
		`192.0.2.1:5000 - -`:              {"", "192.0.2.1", ""},
		`pc.example - Ann - Lee [x]`:      {"", "pc.example", "Ann - Lee [x]"},
		`pc.example identd a\x22`:         {"", "pc.example", `a"`},
		`a.example:80 ::1 - Ann Lee`:      {"a.example", "::1", "Ann Lee"},
		`203.0.113.1, 203.0.113.2 - -`:    {"", "203.0.113.2", ""},
		`unix: - -`:                       {"", "unix:", ""},
		`a.example pc.example - -`:        {"a.example", "pc.example", ""},
		`a.example:80 192.0.2.1:5000 - -`: {"a.example", "192.0.2.1", ""},
	} {
		r := parseLine(t, text+" "+stamp+` "GET / HTTP/1.1" 200 1`)
		assert.Equal(t, want, [3]string{r.Host, r.Client, r.User}, text)
	}
}

func TestTimes(t *testing.T) {
	var p parser
	for _, step := range [][2]string{
		{"04/Mar/2025:10:20:30 +0530", "2025-03-04T04:50:30Z"},
		{"04/Mar/2025:10:20:31 -0800", "2025-03-04T18:20:31Z"},
		{"31/Dec/2016:23:59:60 +0000", "2017-01-01T00:00:00Z"},
		{"01/Jan/1971:00:00:00 +0000", "1971-01-01T00:00:00Z"},
		{"31/Dec/2200:23:59:59 +0000", "2200-12-31T23:59:59Z"},
		{"31/Dec/1970:23:59:59 +0000"}, {"01/Jan/2201:00:00:00 +0000"}, {"30/Feb/2025:00:00:00 +0000"}, {"04/Mar/2025:10:20:61 +0000"},
	} {
		var r Request
		var got string
		if p.parse(`::1 - - [`+step[0]+`] "GET /" 200 1`, true, &r) == hasRequest {
			got = time.Unix(0, r.Time).UTC().Format(time.RFC3339)
		}
		assert.Equal(t, step[1], got, step[0])
	}
}

func TestQuotesInAnAgent(t *testing.T) {
	const want = `a "b" "c\`
	for _, s := range samples[1:] {
		logged := `a \"b\" \"c\\`
		if s.name == "Traefik" || s.name == "Envoy" || s.name == "Istio" {
			logged = want
		}
		r := parseLine(t, strings.Replace(s.line, agent, logged, 1))
		assert.Equal(t, []string{want}, r.Header("User-Agent"), s.name)
		assert.Equal(t, s.host, r.Host, s.name)
	}
}

func TestLinesThatOnlyLookLikeRequests(t *testing.T) {
	for _, line := range []string{
		"Mar  4 10:20:30 web nginx: " + combined,
		"web-1  | " + combined,
		"2025-03-04T10:20:30Z " + combined,
		"access.log:" + combined,
		common[:55] + combined,
		`{"level":"error","ts":1741083630.2,"logger":"http.log.error","request":{"method":"GET","uri":"/"},"status":502}`,
		`{"ts":1e300,"logger":"http.log.access","request":{"method":"GET","uri":"/"}}`,
		`{"level":"info","time":"2025-03-04T10:20:30Z","message":"Starting provider"}`,
	} {
		assert.Equal(t, unknownFormat, new(parser).parse(line, true, new(Request)), line)
	}
}
