package config

import (
	"math"
	"slices"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/types/known/structpb"
)

func (r raw) metadata() (*structpb.Struct, error) {
	if r.node == nil {
		return nil, nil
	}
	if r.node.Kind != yaml.MappingNode || isDeeper(r.node, maxDepth) {
		return nil, line(r.node.Line).errorf("metadata must be a map, nested at most %d deep", maxDepth)
	}
	return protobufOf(r.node).GetStructValue(), nil
}

func isDeeper(n *yaml.Node, depth int) bool {
	return depth < 0 || slices.ContainsFunc(n.Content, func(child *yaml.Node) bool { return isDeeper(child, depth-1) })
}

func protobufOf(n *yaml.Node) *structpb.Value {
	var number float64
	var on flag
	switch {
	case n.Kind == yaml.MappingNode:
		fields := map[string]*structpb.Value{}
		for pair := range slices.Chunk(n.Content, 2) {
			fields[pair[0].Value] = protobufOf(pair[1])
		}
		return structpb.NewStructValue(&structpb.Struct{Fields: fields})
	case n.Kind == yaml.SequenceNode:
		list := new(structpb.ListValue)
		for _, element := range n.Content {
			list.Values = append(list.Values, protobufOf(element))
		}
		return structpb.NewListValue(list)
	case n.Tag == "!!null":
		return structpb.NewNullValue()
	case isBoolean(n) && on.UnmarshalYAML(n) == nil:
		return structpb.NewBoolValue(bool(on))
	case n.Decode(&number) == nil && !math.IsInf(number, 0) && !math.IsNaN(number): // JSON has neither
		return structpb.NewNumberValue(number)
	}
	return structpb.NewStringValue(n.Value)
}

// isBoolean follows YAML 1.1, as the original does: yes and off are booleans unless they are in quotes.
func isBoolean(n *yaml.Node) bool {
	return n.Tag == "!!bool" || n.Style == 0 && n.Decode(new(bool)) == nil
}
