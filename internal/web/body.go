package web

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// maxKeyedBody is the size of the largest body in which a key is looked for.
const maxKeyedBody = 64 << 10

// A key that cannot be found must refuse the request. Otherwise a client could hide its account where only the handler sees it.
var (
	errBodyTooLarge = &requestError{http.StatusRequestEntityTooLarge, "the body must be no larger than 64 KB"}
	errBodyEncoded  = &requestError{http.StatusUnsupportedMediaType, "the body must be JSON or a form, uncompressed and in UTF-8"}
	errBodyInvalid  = &requestError{http.StatusBadRequest, "the body is cut short, or is not valid JSON or form data"}
)

// A keptBody gives its reader all that the original would have.
type keptBody struct {
	io.Reader
	io.Closer
	start []byte // all of it, unless there is an error
	err   error

	unclear bool // some field has had several values, or an error
}

type failedReader struct{ err error }

func (r failedReader) Read([]byte) (int, error) { return 0, r.err }

// BodyValues returns each value that a handler might read for a field of a JSON or form body. It tries
// each whatever the content type says, and looks in the query too, as [http.Request.FormValue] does. It replaces
// r.Body by one that gives the same bytes.
func BodyValues(r *http.Request, field string) (values []string, err error) {
	name := looseName(field)
	values = appendFormValues(nil, r.URL.RawQuery, name.matches)
	for key, parsed := range r.PostForm { // other middleware has used the body up
		for i := 0; i < len(parsed) && name.matches(key); i++ {
			values = AppendNew(values, parsed[i])
		}
	}
	if len(values) < 2 && (r.Body == nil || r.Body == http.NoBody) {
		return values, nil
	}
	body := keepBody(r)
	if err = body.err; err == nil && len(body.start) > 0 {
		values, err = name.appendBodyValues(values, r.Header, body.start)
	}
	body.unclear = body.unclear || err != nil || len(values) > 1
	return values, err
}

// BodyIsUnclear reports whether [BodyValues] has found several values in r, or an error.
func BodyIsUnclear(r *http.Request) bool {
	body, ok := r.Body.(*keptBody)
	return ok && body.unclear
}

func keepBody(r *http.Request) *keptBody {
	if body, ok := r.Body.(*keptBody); ok {
		return body
	}
	rest := r.Body
	if rest == nil {
		rest = http.NoBody
	}
	body := &keptBody{Reader: rest, Closer: rest, err: errBodyTooLarge}
	r.Body = body
	if r.ContentLength > maxKeyedBody {
		return body
	}
	var err error
	body.start, err = io.ReadAll(io.LimitReader(rest, maxKeyedBody+1))
	var after io.Reader = rest
	if err != nil {
		after = failedReader{err}
	}
	body.Reader = io.MultiReader(bytes.NewReader(body.start), after)
	switch _, tooLarge := errors.AsType[*http.MaxBytesError](err); {
	case tooLarge || len(body.start) > maxKeyedBody:
	case err != nil:
		body.err = errBodyInvalid
	default:
		body.err = nil
	}
	return body
}

// A fieldName is without the separators that some decoders ignore or exchange.
type fieldName string

func looseName(name string) fieldName {
	return fieldName(strings.Map(func(c rune) rune {
		if c == '_' || c == '-' || c == '.' || c == ' ' {
			return -1
		}
		return c
	}, name))
}

// matches ignores letter case. PHP, Rails and Express also read "user[]" and "user[0]" as the field "user".
func (name fieldName) matches(key string) bool {
	key = strings.TrimLeft(string(looseName(key)), "[]")
	if end := strings.IndexAny(key, "[]"); end >= 0 && strings.EqualFold(key[:end], string(name)) {
		return true
	}
	return strings.EqualFold(strings.TrimSuffix(key, "[]"), string(name))
}

// readableType leaves out XML, YAML and whatever else a framework may bind to the same struct.
var readableType = regexp.MustCompile(`(?i)^\s*(|text/(plain|json)|multipart/form-data|application/(json|vnd\.[\w.-]+\+json|[\w-]+-patch\+json|ld\+json|x-www-form-urlencoded|octet-stream))\s*$`)

func (name fieldName) appendBodyValues(values []string, h http.Header, body []byte) (_ []string, err error) {
	if slices.ContainsFunc(h["Content-Encoding"], func(coding string) bool { return coding != "" && !strings.EqualFold(coding, "identity") }) {
		return nil, errBodyEncoded
	}
	values = appendFormValues(values, string(body), name.matches)
	isMultipart := false
	for _, line := range h["Content-Type"] {
		if mediaType, _, _ := strings.Cut(line, ";"); !readableType.MatchString(mediaType) {
			return nil, errBodyEncoded
		}
		if !strings.Contains(line, "=") {
			continue
		}
		_, parameters, err := mime.ParseMediaType(line)
		switch boundary := parameters["boundary"]; {
		case err != nil || strings.Contains(line, "*="): // parsers differ on a parameter in that form
			return nil, errBodyInvalid
		case !slices.Contains([]string{"", "utf-8", "utf8", "us-ascii", "iso-8859-1"}, strings.ToLower(parameters["charset"])):
			return nil, errBodyEncoded
		case boundary == "" || !bytes.Contains(body, []byte("--"+boundary)):
		case isMultipart: // one line of the header is enough, and each would take another pass
			return nil, errBodyInvalid
		default:
			isMultipart = true
			if values, err = name.appendPartValues(values, multipart.NewReader(bytes.NewReader(body), boundary)); err != nil {
				return nil, errBodyInvalid
			}
		}
	}

	// Some decoders of JSON take comments, or UTF-16 without being told.
	switch text := bytes.TrimLeft(body, "\uFEFF \t\r\n"); {
	case bytes.IndexByte(body, 0) >= 0 && (!isMultipart || bytes.IndexByte(body[:min(len(body), 4)], 0) >= 0):
		return nil, errBodyEncoded
	case len(text) > 0 && (text[0] == '{' || text[0] == '/'):
		if values, err = name.appendJSONValues(values, text); err != nil {
			return nil, errBodyInvalid
		}
	}
	return values, nil
}

func (name fieldName) appendPartValues(values []string, parts *multipart.Reader) ([]string, error) {
	for {
		part, err := parts.NextPart()
		switch {
		case err == io.EOF: // one that is wrapped means a body that was cut short
			return values, nil
		case err != nil:
			return nil, err
		case part.FormName() == "": // a laxer parser may find one
			return nil, errBodyInvalid
		case name.matches(part.FormName()):
			value, err := io.ReadAll(part)
			if err != nil || bytes.IndexByte(value, 0) >= 0 || strings.EqualFold(part.Header.Get("Content-Transfer-Encoding"), "base64") {
				return nil, errBodyInvalid
			}
			values = AppendNew(values, string(value))
		}
	}
}

// appendJSONValues reads the members of an object. Of one that is an array or an object itself it takes
// every value inside, since JavaScript makes "alice" of ["alice"].
func (name fieldName) appendJSONValues(values []string, text []byte) ([]string, error) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	for inField := false; ; {
		token, err := decoder.ReadToken()
		depth := decoder.StackDepth()
		if err != nil || depth == 0 {
			return values, err
		}
		container, tokens := decoder.StackIndex(depth)
		switch kind, isName := token.Kind(), container == '{' && tokens%2 == 1; {
		case isName && depth == 1:
			inField = name.matches(token.String())
		case isName || !inField:
		case kind == '0':
			values = AppendNew(values, plainJSONNumber(token.String()))
		case kind == '"' || kind == 't' || kind == 'f':
			values = AppendNew(values, token.String())
		}
	}
}

// plainJSONNumber makes 700 of 7e2 and 700.0.
func plainJSONNumber(text string) string {
	if n, err := strconv.ParseFloat(text, 64); err == nil && strings.ContainsAny(text, ".eE") {
		return strconv.FormatFloat(n, 'f', -1, 64)
	}
	return text
}
