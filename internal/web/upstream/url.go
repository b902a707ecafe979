package upstream

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"path"
	"slices"
	"strings"
	"unicode/utf8"
)

// setURL is [httputil.ProxyRequest.SetURL], but keeps the client's spelling of
// the path and the query, which a backend may route by or check a signature of.
func setURL(r *httputil.ProxyRequest, target *url.URL) {
	u := r.Out.URL
	u.Opaque = "" // it would be sent in place of the path that was limited
	// ReverseProxy has dropped the parameters that Go cannot parse, in case a
	// decision rested on them. None here does.
	u.RawQuery = r.In.URL.RawQuery
	if len(target.Path) > 1 {
		confine(u)
	}
	var verbatim string // the whole path, if net/url would spell it otherwise
	switch {
	case r.In.Method == http.MethodOptions && u.Path == "*" && target.Path == "/":
		verbatim = "*"
	case strings.HasPrefix(u.RawPath, "/") && needsEscaping(u):
		verbatim = strings.TrimSuffix(target.EscapedPath(), "/") + escape(u.RawPath, isHarmless)
		u.RawPath = escape(u.RawPath, isLegal)
	}
	r.SetURL(target)
	// Only Opaque is sent without escaping. It is taken for a host if it starts
	// with two slashes, and a forward proxy would get it without one.
	if verbatim != "" && !strings.HasPrefix(verbatim, "//") && !viaForwardProxy(r.Out) {
		u.Opaque = verbatim
	}
}

// confine resolves dot segments, which would otherwise climb out of the target's path.
func confine(u *url.URL) {
	if strings.Contains(u.Path, "..") && slices.Contains(strings.Split(u.Path, "/"), "..") {
		u.Path, u.RawPath = path.Clean("/"+u.Path), ""
	}
}

// needsEscaping reports whether the path was sent with a character that URLs do
// not allow. net/url then forgets its spelling, and turns /a%2Fb|c into /a/b%7Cc.
func needsEscaping(u *url.URL) bool {
	if u.RawPath == u.EscapedPath() {
		return false
	}
	decoded, err := url.PathUnescape(u.RawPath)
	return err == nil && decoded == u.Path // or else a handler has changed Path since
}

// isLegal reports whether net/url accepts c in an escaped path.
func isLegal(c rune) bool {
	return c < utf8.RuneSelf && isHarmless(c) && !strings.ContainsRune("\"<>^`{|}", c)
}

// isHarmless reports whether backends read c as they read its escape. Some end
// the path at #, take \ for a slash or trim stray bytes, and so would serve
// another path than the one that was limited.
func isHarmless(c rune) bool {
	return c > ' ' && !strings.ContainsRune("#?\\\x7f", c) && c != utf8.RuneError
}

// escape percent-encodes the characters that are not to be kept.
func escape(s string, keep func(rune) bool) string {
	var out strings.Builder
	for s != "" {
		c, size := utf8.DecodeRuneInString(s)
		if keep(c) {
			out.WriteRune(c)
		} else {
			for i := range size {
				fmt.Fprintf(&out, "%%%02X", s[i])
			}
		}
		s = s[size:]
	}
	return out.String()
}
