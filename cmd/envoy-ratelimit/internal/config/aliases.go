package config

import (
	"slices"

	"go.yaml.in/yaml/v3"
)

// An expander decodes a file's documents with their aliases and merges written out. Left to
// itself, the library refuses a few hundred tenants that share one long list, and a second "<<".
type expander struct {
	maxSize, size int                // in values, with an alias counted as what it stands for
	anchors       map[*yaml.Node]int // the size of each that has ended
	document      located[document]
}

func (e *expander) UnmarshalYAML(decode func(any) error) error {
	var root raw
	if err := decode(&root); err != nil {
		return err
	}
	if err := e.expand(root.node); err != nil {
		return err
	}
	return decode(&e.document)
}

func (e *expander) expand(n *yaml.Node) error {
	before := e.size
	e.size++
	for i, child := range n.Content {
		if child.Kind == yaml.AliasNode {
			size, ended := e.anchors[child.Alias]
			if e.size += size; !ended || e.size > e.maxSize {
				return line(child.Line).errorf("the aliases stand for too much, or for themselves; write out less with them")
			}
			n.Content[i] = child.Alias
		} else if err := e.expand(child); err != nil {
			return err
		}
	}
	if n.Anchor != "" {
		e.anchors[n] = e.size - before
	}
	if n.Kind == yaml.MappingNode && slices.ContainsFunc(n.Content, isMerge) {
		return merge(n)
	}
	return nil
}

func isMerge(n *yaml.Node) bool { return n.Tag == "!!merge" }

// merge replaces each "<<" of a map with the fields that it brings. The map's own win, and then the first.
func merge(n *yaml.Node) error {
	var fields, sources []*yaml.Node
	has := map[string]bool{}
	for pair := range slices.Chunk(n.Content, 2) {
		switch {
		case !isMerge(pair[0]):
			fields, has[pair[0].Value] = append(fields, pair...), true
		case pair[1].Kind == yaml.SequenceNode:
			sources = append(sources, pair[1].Content...)
		default:
			sources = append(sources, pair[1])
		}
	}
	for _, source := range sources {
		if source.Kind != yaml.MappingNode && source.Tag != "!!null" {
			return line(source.Line).errorf("<< takes a map, or a list of maps")
		}
		for pair := range slices.Chunk(source.Content, 2) {
			if !has[pair[0].Value] {
				fields, has[pair[0].Value] = append(fields, pair...), true
			}
		}
	}
	n.Content = fields
	return nil
}
