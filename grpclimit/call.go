package grpclimit

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// A Call is what the functions in [Options] and [ThrottleOptions] are asked about: a unary
// call, the opening of a stream, or one of its messages. They must not change or keep it.
type Call struct {
	Context context.Context
	Method  string // as in "/package.Service/Method"
	Request any    // the message; nil at the opening of a stream

	clients  *clients         // nil unless an Interceptor made it
	conn     *grpc.ClientConn // nil unless a Throttle made it
	repeated *repeatedName
}

// Handlers differ on which value of repeated metadata counts. So a call notes the repeated
// names that a key function reads, and the function is asked again about each combination
// of their values. That works through any function of the user's around one of ours.

type repeatedName struct {
	name         string
	index, count int
	next         *repeatedName
}

// metadata returns the current value of a name, which must be in lower case.
func (c *Call) metadata(name string) string {
	var values []string
	if c.conn != nil {
		md, _ := metadata.FromOutgoingContext(c.Context)
		values = md[name]
	} else {
		values = metadata.ValueFromIncomingContext(c.Context, name)
	}
	switch len(values) {
	case 0:
		return ""
	case 1:
		return values[0]
	}
	for r := c.repeated; r != nil; r = r.next {
		if r.name == name {
			return values[r.index]
		}
	}
	c.repeated = &repeatedName{name: name, count: len(values), next: c.repeated}
	return values[0]
}

// nextValues moves on to another combination, and reports whether there was one.
func (c *Call) nextValues() bool {
	for r := c.repeated; r != nil; r = r.next {
		r.index++
		if r.index < r.count {
			return true
		}
		r.index = 0
	}
	return false
}

// isHealthCheck goes by whole names, since a server with an unknown-service handler serves any.
func isHealthCheck(method string) bool {
	const service = "/grpc.health.v1.Health/"
	return method == service+"Check" || method == service+"Watch" || method == service+"List"
}
