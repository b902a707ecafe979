package rulefile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/scanner"
	"time"
	"unicode"

	"github.com/tailscale/hujson"
	utf "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxSize  = 16 << 20
	maxDepth = 32
	maxText  = 4096
)

// A document is a file being read. It keeps the first error, after which what
// its values return is of no account.
type document struct {
	name string
	text []byte
	err  error

	zones map[string]*time.Location // each is read from the disk once
}

// A value is a part of a document. One that is absent or null reads as zero.
type value struct {
	doc   *document
	field string // whose value it is
	at    int    // its offset, or its object's if it is absent
	json  hujson.ValueTrimmed
}

// open reads JSON that may have comments and trailing commas.
func open(name string, r io.Reader) (value, error) {
	raw, err := io.ReadAll(io.LimitReader(r, maxSize+1))
	if err != nil {
		return value{}, fmt.Errorf("%s: %w", name, err)
	}
	if len(raw) > maxSize {
		return value{}, fmt.Errorf("%s: the file is larger than 16 MB; %s", name, howToShrink(raw))
	}
	text, _, err := transform.Bytes(utf.BOMOverride(utf.UTF8.NewDecoder()), raw)
	switch {
	case err != nil:
		return value{}, fmt.Errorf("%s: %w", name, err)
	case len(bytes.TrimSpace(text)) == 0:
		return value{}, fmt.Errorf(`%s: the file is empty; it should hold an object such as {"routes": [%s]}`, name, sampleRoute)
	}
	root := value{doc: &document{name: name, text: append(text, '\n'), zones: map[string]*time.Location{}}, field: "the file"} // a last comment needs its line's end
	root.at = tooDeep(text)
	if root.at > 0 {
		root.fail("brackets are nested more than %d deep; close those that are open", maxDepth)
		return value{}, root.doc.err
	}
	tree, err := hujson.Parse(root.doc.text)
	if err != nil && yaml.Match(text) {
		return value{}, fmt.Errorf(`%s: the file looks like YAML, but must be JSON; write it like {"routes": [%s]}`, name, sampleRoute)
	}
	if err != nil {
		place, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "hujson: "), ": ")
		return value{}, fmt.Errorf("%s: %s: %.80w; check the quotes, commas and brackets there, and that the file is JSON saved as UTF-8", name, place, errors.Unwrap(err))
	}
	root.at, root.json = tree.StartOffset, tree.Value
	return root, nil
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

func (v value) line() int { return 1 + bytes.Count(v.doc.text[:v.at], []byte("\n")) }

func (v value) fail(format string, args ...any) {
	if v.doc.err == nil {
		v.doc.err = fmt.Errorf("%s: line %d: %s", v.doc.name, v.line(), fmt.Sprintf(format, args...))
	}
}

func (v value) check(err error) {
	if err != nil {
		v.fail("%s: %v", v.field, err)
	}
}

func (v value) present() bool { return v.json != nil && v.json.Kind() != 'n' }

func (v value) required(example string) value {
	if !v.present() {
		v.fail("%s is missing; add it, as in %[1]q: %s", v.field, example)
	}
	return v
}

// members calls f with each name of an object, and its value.
func (v value) members(f func(name string, member value)) {
	object, ok := v.json.(*hujson.Object)
	if !ok {
		if v.present() {
			v.fail("%s must be an object; put its fields in { }", v.field)
		}
		return
	}
	for _, m := range object.Members {
		f(m.Name.Value.(hujson.Literal).String(), value{v.doc, v.field, m.Name.StartOffset, m.Value.Value})
	}
}

// fields gives the value of each of an object's known names.
type fields func(name string) value

// fields allows no names but the known ones.
func (v value) fields(known ...string) fields {
	var given []value
	find := func(name string) int { return slices.IndexFunc(given, func(g value) bool { return g.field == name }) }
	v.members(func(name string, member value) {
		i := lookUp(name, known)
		if i < 0 {
			member.fail("unknown field %.40q; the fields here are %s", name, strings.Join(known, ", "))
			return
		}
		member.field = known[i]
		if find(member.field) >= 0 {
			member.fail("%s is given twice; remove one", member.field)
			return
		}
		given = append(given, member)
	})
	return func(name string) value {
		if i := find(name); i >= 0 {
			return given[i]
		}
		return value{doc: v.doc, field: name, at: v.at}
	}
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// lookUp finds a name whatever its letter case and word separators, or returns -1.
func lookUp(name string, known []string) int {
	if i := slices.Index(known, name); i >= 0 {
		return i
	}
	name = separators.Replace(name)
	return slices.IndexFunc(known, func(k string) bool { return strings.EqualFold(separators.Replace(k), name) })
}

// list returns the elements of an array. Anything else is a list of one.
func (v value) list() (elements []value) {
	array, ok := v.json.(*hujson.Array)
	if !ok {
		if v.present() {
			return []value{v}
		}
		return nil
	}
	for _, e := range array.Elements {
		element := value{v.doc, v.field, e.StartOffset, e.Value}
		if !element.present() {
			element.fail("%s has a null in it; remove that", v.field)
		}
		elements = append(elements, element)
	}
	return elements
}

// nonEmptyList is list for a field that makes no sense when it is empty.
func (v value) nonEmptyList() []value {
	elements := v.list()
	if v.present() && elements == nil {
		v.fail("%s is empty; list some, or leave it out", v.field)
	}
	return elements
}

// text returns a string, number or boolean as it reads, without spaces around it.
func (v value) text() string {
	if !v.present() {
		return ""
	}
	literal, ok := v.json.(hujson.Literal)
	if !ok {
		v.fail("%s must be a single value; remove the brackets", v.field)
		return ""
	}
	text := strings.TrimSpace(literal.String())
	if text == "" {
		v.fail("%s is empty; fill it in or leave it out", v.field)
	}
	if len(text) > maxText {
		v.fail("%s is longer than %d bytes; shorten it", v.field, maxText)
		return ""
	}
	v.check(checkVisible(text))
	return text
}

// checkVisible refuses text that is not what it looks like, and so would never match.
func checkVisible(text string) error {
	for _, c := range text {
		switch {
		case c == unicode.ReplacementChar:
			return errors.New("a character is unreadable; save the file as UTF-8")
		case !unicode.IsGraphic(c):
			return fmt.Errorf("it holds the invisible character %U; type it again without that", c)
		}
	}
	return nil
}

// choice returns the index of the value among names, or 0 if it is absent.
func (v value) choice(names ...string) int {
	i := lookUp(v.text(), names)
	if i < 0 && v.present() {
		v.fail("unknown %s %.40q; use one of %s", v.field, v.text(), strings.Join(names, ", "))
	}
	return max(i, 0)
}

func (v value) boolean() bool { return v.choice("false", "true") == 1 }

// count reads a whole number. In a string only digits will do, since "1.000"
// and "1,000" mean different things in different countries.
func (v value) count() int {
	if !v.present() {
		return 0
	}
	text := v.text()
	if f, err := strconv.ParseFloat(text, 64); err == nil && v.json.Kind() == '0' && math.Abs(f) < 1<<53 {
		text = strconv.FormatFloat(f, 'f', -1, 64)
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 {
		v.fail("%s must be a whole number from 0 to %d, not %.40q; write it in plain digits", v.field, math.MaxInt, v.text())
	}
	return n
}

func (v value) duration() time.Duration {
	if !v.present() {
		return 0
	}
	d, err := ParseDuration(v.text())
	v.check(err)
	return d
}
