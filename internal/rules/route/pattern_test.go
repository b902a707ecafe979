package route_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/internal/rules/route"
)

func TestARegularExpressionIsRefused(t *testing.T) {
	for text := range strings.FieldsSeq(`/api/v[0-9]+/users /u/[a-z] /u/[^/]+ /u/x[ab]+ /v[12]/u /u/[id] /u/\d+ /u/\d\d /u/\w /a\.json
		/u/.+ /u/(.+) /(a|b)/c /(ab)+ ^/a /^a /a$ ^/a/.*$ /u/[0-9]{2} /(?:a|b)`) {
		_, err := route.Parse(text)
		assert.ErrorContains(t, err, "regular expression", text)
		assert.ErrorContains(t, err, "{name}", text)
	}
}

func TestRealPathsAreNotTakenForExpressions(t *testing.T) {
	for text := range strings.FieldsSeq(`/c++ /$metadata /odata/Items(1) /odata/Items(1)/$value /a+b /rows[0] /ids[] /filter[name] /auth0|7 /a^b /corp\dave`) {
		p, err := route.Parse(text)
		require.NoError(t, err)
		assert.True(t, matches(p, "", text), text)
	}
	for text, target := range map[string]string{"/v%5B0-9]%2B": "/v[0-9]+", "/price%24": "/price$", "/%28a|b)": "/(a|b)"} {
		p, err := route.Parse(text)
		require.NoError(t, err)
		assert.True(t, matches(p, "", target), text)
		assert.True(t, route.AlwaysMatches([]route.Pattern{p}, read(target)), text)
	}
}

func TestAnExceptionByEnding(t *testing.T) {
	for text, c := range map[string]struct{ yes, no string }{
		"/*.css": {
			"/a.css /a/b/c.min.css /a%20b.css /a/../b.css /a.css?v=1",
			`/ /css /.css /a.CSS /a.css/ /a.css/b /a.cssx /a%2Ecss /login?.css /login;.css /login;a.css /login%3B.css /login;/a.css /login%3F.css
			/login%253F.css /login%3F/a.css /login#.css /login%23.css /login%00.css /login%0A.css /login/.css /login%2F.css /login\.css /a.css/../login`,
		},
		"*.css":            {"/a/b.css", "/a"},
		"/assets/*.min.js": {"/assets/a.min.js /assets/a/b.min.js", "/assets /assets/a.js /a.min.js /assets.min.js /assets/../a.min.js /Assets/a.min.js"},
		"/{tenant}/*.css":  {"/a/b.css", "/a.css"},
	} {
		p, err := route.ParseException(text)
		require.NoError(t, err)
		for target := range strings.FieldsSeq(c.yes) {
			assert.True(t, route.AlwaysMatches([]route.Pattern{p}, read(target)), "%s should cover %s", text, target)
		}
		for target := range strings.FieldsSeq(c.no) {
			assert.False(t, route.AlwaysMatches([]route.Pattern{p}, read(target)), "%s should not cover %s", text, target)
		}
		_, err = route.Parse("/" + text)
		assert.ErrorContains(t, err, `may only end a path in "except"`)
	}
}

func TestAnEndingOverlapsOnlyWhatMayHaveIt(t *testing.T) {
	styles, err := route.ParseException("/a/*.css")
	require.NoError(t, err)
	for text, want := range map[string]bool{
		"/*": true, "/a/b/*": true, "/a/{id}": true, "/a/b.*": true, "/a/b.css": true, "/a": false, "/{id}": false, "/a/b": false, "/b/*": false,
	} {
		p, err := route.Parse(text)
		require.NoError(t, err)
		assert.Equal(t, want, p.Overlaps(&styles), text)
	}
}
