package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A document is a file being read. It keeps the first error. After that, its values
// return results that must be discarded.
type document struct {
	name string
	err  error

	// budget is how many more values may be visited. An alias is visited each time that it
	// is used, so a few lines could otherwise stand for billions.
	budget int
}

// A value is a part of a document. One that is absent or null reads as zero.
type value struct {
	doc   *document
	field string // whose value it is
	line  int    // its own, or its parent's if it is absent
	yaml  *yaml.Node
}

// parse returns the file's documents that are not empty, or else one that is.
func parse(name string, text []byte) (roots []value, err error) {
	file := value{doc: &document{name: name, budget: 1<<20 + len(text)}, field: "the file", line: 1}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var n yaml.Node
		switch err := decoder.Decode(&n); {
		case errors.Is(err, io.EOF) && roots == nil:
			return []value{file}, nil
		case errors.Is(err, io.EOF):
			return roots, nil
		case err != nil:
			return nil, fmt.Errorf("%s: %.120s; check the indentation, colons and quotes there, and that the file is YAML saved as UTF-8",
				name, strings.TrimPrefix(err.Error(), "yaml: "))
		case len(n.Content) > 0 && !isNull(n.Content[0]):
			roots = append(roots, file.at(file.field, n.Content[0]))
		}
	}
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// at returns a part of v.
func (v value) at(field string, n *yaml.Node) value {
	part := value{v.doc, field, n.Line, n}
	if n.Kind == yaml.AliasNode {
		part.yaml = n.Alias
	}
	v.doc.budget--
	if v.doc.budget < 0 {
		part.fail("the aliases stand for too much, or for themselves; write out less with them")
	}
	if v.doc.err != nil || isNull(part.yaml) {
		part.yaml = nil
	}
	return part
}

func (v value) fail(format string, args ...any) {
	if v.doc.err == nil {
		v.doc.err = fmt.Errorf("%s: line %d: %s", v.doc.name, v.line, fmt.Sprintf(format, args...))
	}
}

func (v value) present() bool { return v.yaml != nil }

// maxDepth bounds the nesting of descriptors, of metadata and of merges.
const maxDepth = 64

// members calls f with each name of a map and its value, and then with those that "<<" merges in.
func (v value) members(depth int, f func(name string, member value, merged bool)) {
	if !v.present() {
		return
	}
	if v.yaml.Kind != yaml.MappingNode || depth > maxDepth {
		v.fail("%s must be a map, with a line such as \"name: value\" for each field", v.field)
		return
	}
	var merges []value
	for pair := range slices.Chunk(v.yaml.Content, 2) {
		name, member := v.at("a field's name", pair[0]), v.at(pair[0].Value, pair[1])
		member.line = name.line
		switch {
		case pair[0].ShortTag() != "!!merge":
			f(name.text(), member, depth > 0)
		case member.present() && member.yaml.Kind == yaml.SequenceNode:
			merges = append(merges, member.list()...)
		default:
			merges = append(merges, member)
		}
	}
	for _, merge := range merges {
		merge.members(depth+1, f)
	}
}

// A level is a place in a file, with the fields that belong there.
type level struct {
	place  string
	fields []string
}

// fields holds the value of each of a level's fields.
type fields struct {
	of    value
	given []value
}

func (f *fields) get(name string) value {
	if i := slices.IndexFunc(f.given, func(v value) bool { return v.field == name }); i >= 0 {
		return f.given[i]
	}
	return value{doc: f.of.doc, field: name, line: f.of.line}
}

func (v value) fields(l *level) *fields {
	f := &fields{of: v}
	v.members(0, func(name string, member value, merged bool) {
		switch repeated := slices.ContainsFunc(f.given, func(v value) bool { return v.field == name }); {
		case !slices.Contains(l.fields, name):
			member.failMisplaced(name, l)
		case !repeated:
			member.field = name
			f.given = append(f.given, member)
		case !merged:
			member.fail("%s is given twice; remove one", name)
		}
	})
	return f
}

func (v value) failMisplaced(name string, here *level) {
	for _, l := range levels {
		if slices.Contains(l.fields, name) {
			v.fail("%s has no effect %s; change its indentation so that it stands %s", name, here.place, l.place)
			return
		}
	}
	v.fail("unknown field %.40q; the fields %s are %s", name, here.place, strings.Join(here.fields, ", "))
}

func (v value) list() (elements []value) {
	if !v.present() {
		return nil
	}
	if v.yaml.Kind != yaml.SequenceNode {
		v.fail(`%s must be a list; begin each entry with "- "`, v.field)
		return nil
	}
	field := "each entry of " + v.field
	for _, n := range v.yaml.Content {
		elements = append(elements, v.at(field, n))
	}
	return elements
}

// text returns a number or a boolean as it was written.
func (v value) text() string {
	if !v.present() {
		return ""
	}
	if v.yaml.Kind != yaml.ScalarNode {
		v.fail("%s must be a single value; if it has brackets or a colon, put it in quotes", v.field)
	}
	return v.yaml.Value
}

// boolean takes the spellings of YAML 1.1, which the original reads.
func (v value) boolean() bool {
	switch strings.ToLower(v.text()) {
	case "true", "yes", "y", "on":
		return true
	case "false", "no", "n", "off", "":
	default:
		v.fail("%s must be true or false, not %.40q", v.field, v.text())
	}
	return false
}

func (v value) count() uint32 {
	if !v.present() {
		return 0
	}
	n, err := strconv.ParseUint(v.text(), 0, 32)
	if err != nil {
		v.fail("%s must be a whole number from 0 to %d, not %.40q; write it in plain digits", v.field, uint32(math.MaxUint32), v.text())
	}
	return uint32(n)
}
