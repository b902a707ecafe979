package route_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/internal/rules/route"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

func matches(p route.Pattern, host, target string) bool {
	var x route.Index
	x.Add(&p, 0)
	return len(x.Match(nil, host, read(target))) > 0
}

func read(target string) *route.Path {
	target, _, _ = strings.Cut(target, "?")
	path, _ := route.Read(target)
	return &path
}

func TestPaths(t *testing.T) {
	for text, c := range map[string]struct{ yes, no string }{
		"/login": {
			"/login /LOGIN /login/ //login /%6cogin /./login /a/../login /a/%2e%2e/login /login?x=/y /login#x login http://example.com/login /login\\# http://example.com\\login " +
				"/x#/../login /login;a=b /login;a/b /x/..;/login /%256cogin /x%5C..%5Clogin //host/login /login%3Ba",
			"/ /log /login2 /login/x /x/login /x?/login",
		},
		"/Login/":       {"/login", "/"},
		"/":             {"/ // /?x /a/..", "/a"},
		"*":             {"/ /a /a/b *", ""},
		"/api/*":        {"/api /api/ /API/a/b /x/../api/a /api/../x /api/a%2F..%2F..%2Fx", "/ /apis /ap /x/api"},
		"/u/{id}/posts": {"/u/7/posts /u/a%2Fb/posts /u/./a%2Fb/posts /u/%2e/posts /u/../posts /u/7/posts?a.b /u/7#/posts /u//posts /u/a%2Fb/x/%2e%2e/posts", "/u/posts /u/7/8/posts /u/7"},
		"/u/{id}/*":     {"/u/7 /u/7/x", "/u"},
		"/a/login.*":    {"/a/login.json /A/Login.tar.gz/ /a/login. /a/login%2Ejson", "/a/login /a/login2.json /a/login.json/x /login.json"},
		"/v1.0.*":       {"/v1.0.json", "/v1.1.json /v1.0"},
		"/a/{id}.*":     {"/a/7.json", "/a/7 /a/7.json/x"},
		"/a/b/login":    {"/a/b//../login", ""},
		"/café":         {"/caf%C3%A9 /CAFÉ", "/cafe"},
		"/a%2A":         {"/a* /a%2a", "/ab"},
	} {
		p, err := route.Parse(text)
		require.NoError(t, err, text)
		for target := range strings.FieldsSeq(c.yes) {
			assert.True(t, matches(p, "", target), "%s should match %s", text, target)
		}
		for target := range strings.FieldsSeq(c.no) {
			assert.False(t, matches(p, "", target), "%s should not match %s", text, target)
		}
	}
}

func TestHosts(t *testing.T) {
	for host, c := range map[string]struct{ yes, no string }{
		"Example.com":    {"example.com EXAMPLE.COM example.com. example.com:8443 example.com:", "www.example.com example.com.evil example.co :80"},
		"localhost:8000": {"localhost:8000 localhost:08000 localhost", "localhost:800 localhost:80000"},
		"[::1]:80":       {"[::1]:80 [::1]", "[::1]:81 [::2]:80"},
	} {
		p := route.Everything
		require.NoError(t, p.SetHost(host))
		assert.True(t, matches(p, "", "/"), "an unknown host counts as matched")
		for h := range strings.FieldsSeq(c.yes) {
			assert.True(t, matches(p, h, "/"), "%s should match %s", host, h)
		}
		for h := range strings.FieldsSeq(c.no) {
			assert.False(t, matches(p, h, "/"), "%s should not match %s", host, h)
		}
	}
}

func TestEveryMatchIsFoundOnceAndInOrder(t *testing.T) {
	var x route.Index
	for id, text := range []string{"/a/b", "/a/{x}", "/c", "/*", "/{x}/b", "/a/*", "/a/b"} {
		p, err := route.Parse(text)
		require.NoError(t, err)
		x.Add(&p, id)
	}
	assert.Equal(t, []int{0, 1, 3, 4, 5, 6}, x.Match(nil, "", read("/a/%62")))
	buffer := make([]int, 8)
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		path, _ := route.Read("/a/b.c")
		x.Match(buffer, "example.com", &path)
	}))
}

func TestAPathIsCoveredOnlyIfEveryReadingIs(t *testing.T) {
	var patterns []route.Pattern
	for _, text := range []string{"/healthz", "/Ready/", "/assets/*", "/café", "/robots.*"} {
		p, err := route.Parse(text)
		require.NoError(t, err)
		patterns = append(patterns, p)
	}
	for target := range strings.FieldsSeq("/healthz /Ready/ /assets /assets/ /assets/a%20b.png /assets/a/../b /assets/a;v=1 /caf%C3%A9 /robots.txt") {
		assert.True(t, route.AlwaysMatches(patterns, read(target)), target)
	}
	for target := range strings.FieldsSeq(`/ /HEALTHZ /healthz/ //healthz /%68ealthz /healthz;a /healthz#/../x /x/../healthz /Ready /ready/ /Robots.txt
		/assets/../login /assets/..%2Flogin /assets/%2e%2e/login /assets/..;/login /assets/..\login /assets/%252e%252e/login /assets%2Fa /assets/../Assets/a
		/assets/../%68ealthz /assets/../healthz/.`) {
		assert.False(t, route.AlwaysMatches(patterns, read(target)), target)
	}
}

func TestAPathWithTooManyReadingsIsRefused(t *testing.T) {
	for path, want := range map[string]bool{
		"/proxy/https%3A%2F%2Fa.example%2F..%2Fx%3Bq%2520":         true,
		"/" + strings.Repeat("%C3%A9", 100_000):                    true,
		"/%" + strings.Repeat("25", 1000):                          false,
		strings.Repeat(`/a;b//c\..%2F%2e%2e/%252e%3B%5C#`, 10_000): false,
	} {
		_, ok := route.Read(path)
		assert.Equal(t, want, ok, "%.40s", path)
	}
}

// FuzzMatch holds the index to a regular expression over the normal path.
func FuzzMatch(f *testing.F) {
	f.Add("/api/{id}/*", "example.com", "/API//7/x")
	f.Add("/a/b", "[::1]:80", "/a/./%62/")
	f.Add("/", ":", "/%zz/..")
	f.Fuzz(func(t *testing.T, text, host, target string) {
		p, err := route.Parse(text)
		if _, readable := route.Read(target); err != nil || !readable || strings.Contains(target, "?") {
			return
		}
		// String names rules, so it cannot change to escape what would read as a regular expression.
		again, err := route.Parse(strings.NewReplacer("$", "%24", "+", "%2B").Replace(p.String()))
		require.NoError(t, err)
		require.Equal(t, p.String(), again.String())

		expression := "(?s)^"
		for segment := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '/' }) {
			segment, dotted := strings.CutSuffix(segment, ".*")
			switch segment[0] {
			case '*':
				expression += "(/.*)?"
			case '{':
				expression += "/[^/]*"
			default:
				expression += regexp.QuoteMeta(web.Path(web.Unescape(segment)))
			}
			if dotted {
				expression += `\.[^/]*`
			}
		}
		model, err := regexp.Compile(expression + "$")
		if err != nil || strings.ContainsRune(expression, '\uFFFD') {
			return // a regular expression cannot tell invalid bytes apart
		}
		normal := strings.TrimSuffix(web.Path(web.Unescape(target)), "/")
		want, got := model.MatchString(normal), matches(p, "", target)
		if strings.HasPrefix(target, "/") && (want || !strings.ContainsAny(target, `%.\;#`) && !strings.Contains(target, "//")) {
			require.Equal(t, want, got)
		}
		if p.SetHost(host) == nil {
			require.Equal(t, got, matches(p, host, target))
		}
	})
}
