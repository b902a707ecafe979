package rulefile

import (
	"bytes"
	"encoding/json/jsontext"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// A file is decoded into structs whose fields have the four shapes below. Each keeps its place,
// for errors, and decodes only when asked, so that one rule at a time is held as a struct.
type (
	scalar         struct{ span } // a string, number or boolean
	object[T any]  struct{ span } // has the fields of the struct T
	list[T shape]  struct{ span } // an array, or one element by itself
	table[T shape] struct{ span } // an object whose names the user chooses

	shape interface{ ~struct{ span } }
)

// A span is the text of one value. One that is absent or null reads as zero.
type span struct {
	place
	doc        *document
	start, end int
	excused    bool // it is absent, but an error in its object may be why
}

// lenient leaves repeated names and broken characters to the checks that can name a remedy.
var lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

func (d *document) root() span {
	start := len(d.text) - len(bytes.TrimLeft(d.text, " \t\r\n"))
	return span{place: place{start, "the file"}, doc: d, start: start, end: len(d.text)}
}

// self lets decode reach the span in a field of any shape.
func (s *span) self() *span { return s }

func (s span) json() jsontext.Value { return s.doc.text[s.start:s.end] }

func (s span) present() bool { return s.end > 0 && s.json().Kind() != jsontext.KindNull }

// sound reports whether nothing is known to be wrong with s, so that other fields can be checked against it.
func (s span) sound() bool { return !s.excused && s.doc.errors[s.place] == "" }

func (s span) fail(format string, args ...any) {
	if s.sound() && !s.doc.hopeless() { // from then on, what was left unread would seem to be missing
		s.doc.errors[s.place] = fmt.Sprintf(format, args...)
	}
}

func (s span) check(err error) {
	if err != nil {
		s.fail("%s: %v", s.field, err)
	}
}

func (s span) require(example string) {
	if !s.present() {
		s.fail("%s is missing; add it, as in %[1]q: %s", s.field, example)
	}
}

// decoders spares a large file one allocation, and its growth, for each rule and override.
var decoders = sync.Pool{New: func() any { return new(jsontext.Decoder) }}

// contents yields the members of an object, or the elements of an array with no names.
func (s span) contents(yield func(name string, inner span) bool) {
	decoder := decoders.Get().(*jsontext.Decoder)
	defer decoders.Put(decoder)
	decoder.Reset(bytes.NewBuffer(s.json()), lenient...)
	next := func() span {
		value, _ := decoder.ReadValue() // open has checked the syntax
		end := s.start + int(decoder.InputOffset())
		return span{place: place{end - len(value), s.field}, doc: s.doc, start: end - len(value), end: end}
	}
	bracket, _ := decoder.ReadToken()
	named := bracket.Kind() == jsontext.KindBeginObject
	for !s.doc.hopeless() && decoder.PeekKind() != jsontext.KindEndObject && decoder.PeekKind() != jsontext.KindEndArray {
		name, inner := "", next()
		if named {
			label := inner
			name, inner = unquote(label.json()), next()
			inner.at = label.at
		}
		if !yield(name, inner) {
			return
		}
	}
}

func unquote(literal jsontext.Value) string {
	if literal.Kind() != jsontext.KindString {
		return string(literal)
	}
	text, _ := jsontext.AppendUnquote(make([]byte, 0, 64), literal) // a broken character becomes U+FFFD, which checkVisible refuses
	return string(text)
}

// isObject makes an error of any other value that is present.
func (s span) isObject() bool {
	ok := s.json().Kind() == jsontext.KindBeginObject
	if !ok && s.present() {
		s.fail("%s must be an object; put its fields in { }", s.field)
	}
	return ok
}

// A layout is the names of a struct's fields in a file, and their indexes in the struct.
type layout struct {
	names   []string
	indexes [][]int
}

func (d *document) layoutOf(t reflect.Type) layout {
	l, known := d.layouts[t]
	if !known {
		for _, field := range reflect.VisibleFields(t) {
			if name := field.Tag.Get("json"); name != "" {
				l.names, l.indexes = append(l.names, name), append(l.indexes, field.Index)
			}
		}
		d.layouts[t] = l
	}
	return l
}

// decode matches the names itself, since json.Unmarshal stops at the first that is unknown
// or repeated, and does not ignore the spaces in one.
func (o object[T]) decode() *T {
	fields := reflect.New(reflect.TypeFor[T]())
	layout := o.doc.layoutOf(fields.Type().Elem())
	field := func(i int) *span {
		return fields.Elem().FieldByIndex(layout.indexes[i]).Addr().Interface().(interface{ self() *span }).self()
	}
	excused := o.present() && !o.isObject()
	if o.present() && !excused {
		for name, member := range o.contents {
			i := lookUp(name, layout.names)
			switch {
			case i < 0:
				member.fail("unknown field %.40q; the fields here are %s", name, strings.Join(layout.names, ", "))
				excused = true
			case field(i).doc != nil:
				member.fail("%s is given twice; remove one", layout.names[i])
			default:
				*field(i) = member
			}
		}
	}
	for i, name := range layout.names {
		s := field(i)
		if s.doc == nil {
			*s = span{place: o.place, doc: o.doc, excused: excused}
		}
		s.field = name
	}
	return fields.Interface().(*T)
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

func (l list[T]) all(yield func(T) bool) {
	if l.json().Kind() != jsontext.KindBeginArray {
		if l.present() {
			yield(T(l))
		}
		return
	}
	for _, element := range l.contents {
		if !element.present() {
			element.fail("%s has a null in it; remove that", l.field)
		} else if !yield(T{element}) {
			return
		}
	}
}

func (l list[T]) empty() bool {
	return l.json().Kind() == jsontext.KindBeginArray && len(bytes.TrimSpace(l.doc.text[l.start+1:l.end-1])) == 0
}

// nonEmpty is all for a field that makes no sense when it is empty.
func (l list[T]) nonEmpty(yield func(T) bool) {
	if l.empty() {
		l.fail("%s is empty; list some, or leave it out", l.field)
	}
	l.all(yield)
}

// entries yields each name, trimmed, and its value, which messages call by noun.
func (t table[T]) entries(noun string) iter.Seq2[string, T] {
	return func(yield func(string, T) bool) {
		if !t.isObject() {
			return
		}
		for name, entry := range t.contents {
			name, entry.field = strings.TrimSpace(name), noun
			entry.check(checkVisible(name))
			if !yield(name, T{entry}) {
				return
			}
		}
	}
}
