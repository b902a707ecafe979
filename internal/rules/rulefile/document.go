package rulefile

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"text/scanner"
	"time"

	"github.com/tailscale/hujson"
	utf "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxSize  = 16 << 20
	maxDepth = 32

	maxErrorsShown = 20
	maxErrors      = 1000 // at which reading stops
)

// A document is a file being read, and what is wrong with it so far.
type document struct {
	name   string
	text   []byte           // standard JSON, with each byte where the file has it
	errors map[place]string // the first of each place, since any more follow from it

	zones   map[string]*time.Location // each is read from the disk once
	layouts map[reflect.Type]layout
}

// A place is what an error is about.
type place struct {
	at    int    // an offset; its object's, for a field that is absent
	field string // what messages call it
}

// open checks the syntax of JSON that may have comments and trailing commas.
func open(name string, r io.Reader) (*document, error) {
	raw, err := io.ReadAll(io.LimitReader(r, maxSize+1))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if len(raw) > maxSize {
		return nil, fmt.Errorf("%s: the file is larger than 16 MB; %s", name, howToShrink(raw))
	}
	text, _, err := transform.Bytes(utf.BOMOverride(utf.UTF8.NewDecoder()), raw)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", name, err)
	case len(bytes.TrimSpace(text)) == 0:
		return nil, fmt.Errorf(`%s: the file is empty; it should hold an object such as {"routes": [%s]}`, name, sampleRoute)
	}
	doc := &document{
		name: name, text: text,
		errors: map[place]string{}, zones: map[string]*time.Location{}, layouts: map[reflect.Type]layout{},
	}
	if at := tooDeep(text); at > 0 {
		return nil, fmt.Errorf("%s: line %d: brackets are nested more than %d deep; close those that are open", name, doc.line(at), maxDepth)
	}
	if jsontext.Value(text).IsValid(lenient...) { // which spares building a tree of the whole file
		return doc, nil
	}
	if doc.text, err = hujson.Standardize(append(text, '\n')); err != nil { // a last comment needs its line's end
		return nil, fmt.Errorf("%s: %s", name, explainSyntax(text, err))
	}
	return doc, nil
}

func explainSyntax(text []byte, err error) string {
	if yaml.Match(text) {
		return `the file looks like YAML, but must be JSON; write it like {"routes": [` + sampleRoute + `]}`
	}
	position, reason, _ := strings.Cut(strings.TrimPrefix(err.Error(), "hujson: "), ": ")
	if strings.HasPrefix(reason, "invalid literal") { // the literal may be an override's key
		reason = "this is not a valid string, number, true, false or null"
	}
	return fmt.Sprintf("%s: %.80s; check the quotes, commas and brackets there, and that the file is JSON saved as UTF-8", position, reason)
}

// yaml matches a text that, after any # comments, begins as only YAML would.
var yaml = regexp.MustCompile(`^(\s*#.*\n)*\s*(---|%YAML|- |[\w$]+ *:(\s|$))`)

// howToShrink goes by what the start of a file is full of. Each rule and each override has a limit.
func howToShrink(start []byte) string {
	start = bytes.ToLower(start)
	rules := bytes.Count(start, []byte(`"route"`)) + bytes.Count(start, []byte(`"identifier"`))
	switch limits := bytes.Count(start, []byte(`"limit"`)); {
	case limits > 2*rules && bytes.Contains(start, []byte(`"overrides"`)):
		return "most of it is overrides, so give the keys that share a limit one of the rule's plans, or save it without indentation"
	case rules > 1000:
		return "most of it is rules, so use {name} or * to cover many paths with one"
	}
	return "check that it is the rule file"
}

// tooDeep returns the offset at which nesting passes maxDepth, or 0. The parser
// recurses, and an overflow of the stack would end the process.
func tooDeep(text []byte) int {
	var s scanner.Scanner
	s.Init(bytes.NewReader(text))
	s.Mode, s.Error = scanner.ScanStrings|scanner.ScanComments, func(*scanner.Scanner, string) {}
	for depth := 0; depth <= maxDepth; {
		switch s.Scan() {
		case '[', '{':
			depth++
		case ']', '}':
			depth--
		case scanner.EOF:
			return 0
		}
	}
	return s.Offset
}

func (d *document) line(at int) int { return 1 + bytes.Count(d.text[:at], []byte("\n")) }

func (d *document) hopeless() bool { return len(d.errors) >= maxErrors }

// err returns the errors in the order of the file, or nil.
func (d *document) err() error {
	places := slices.SortedFunc(maps.Keys(d.errors), func(a, b place) int {
		return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.field, b.field))
	})
	var errs []error
	for _, p := range places[:min(len(places), maxErrorsShown)] {
		errs = append(errs, fmt.Errorf("%s: line %d: %s", d.name, d.line(p.at), d.errors[p]))
	}
	switch more := int64(len(places) - maxErrorsShown); {
	case d.hopeless():
		errs = append(errs, fmt.Errorf("%s: and at least %d more errors", d.name, more))
	case more > 0:
		errs = append(errs, fmt.Errorf("%s: and %s", d.name, plural(more, "more error")))
	}
	return errors.Join(errs...)
}
