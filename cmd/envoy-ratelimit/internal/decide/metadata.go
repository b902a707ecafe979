package decide

import (
	"maps"
	"strings"

	ratelimit "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/types/known/structpb"
)

type fields = map[string]*structpb.Value

// metadataOf repeats the request, and adds the metadata of the descriptors that passed.
func metadataOf(req *rls.RateLimitRequest, items []item) *structpb.Struct {
	descriptors := new(structpb.ListValue)
	var passed *structpb.Struct
	for i, descriptor := range req.GetDescriptors() {
		descriptors.Values = append(descriptors.Values, describe(descriptor))
		if it := &items[i]; it.limited() && it.Metadata != nil && !it.refuses() {
			passed = merged(passed, it.Metadata)
		}
	}
	all := fields{"domain": structpb.NewStringValue(req.GetDomain()), "descriptors": structpb.NewListValue(descriptors)}
	if req.GetHitsAddend() != 0 {
		all["hitsAddend"] = structpb.NewNumberValue(float64(req.GetHitsAddend()))
	}
	if passed != nil {
		all["metadata"] = structpb.NewStructValue(passed)
	}
	return &structpb.Struct{Fields: all}
}

func describe(descriptor *ratelimit.RateLimitDescriptor) *structpb.Value {
	entries := new(structpb.ListValue)
	for _, e := range descriptor.GetEntries() {
		entries.Values = append(entries.Values, structpb.NewStringValue(e.GetKey()+"="+e.GetValue()))
	}
	all := fields{"entries": structpb.NewListValue(entries)}
	if limit := descriptor.GetLimit(); limit != nil {
		// protobuf puts one space or two between fields, on purpose, depending on the build.
		all["limit"] = structpb.NewStringValue(strings.ReplaceAll(limit.String(), "  ", " "))
	}
	if cost := descriptor.GetHitsAddend(); cost != nil {
		all["hitsAddend"] = structpb.NewNumberValue(float64(cost.GetValue()))
	}
	return structpb.NewStructValue(&structpb.Struct{Fields: all})
}

// merged changes neither argument. Maps merge, and of other values the first wins.
func merged(first, second *structpb.Struct) *structpb.Struct {
	both := fields{}
	maps.Copy(both, second.GetFields())
	for name, value := range first.GetFields() {
		if mine, theirs := value.GetStructValue(), both[name].GetStructValue(); mine != nil && theirs != nil {
			value = structpb.NewStructValue(merged(mine, theirs))
		}
		both[name] = value
	}
	return &structpb.Struct{Fields: both}
}
