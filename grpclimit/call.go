package grpclimit

import (
	"context"
	"maps"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/ratelimiter/ratelimiter/internal/web"
)

// A Call is what the functions in [Options] and [ThrottleOptions] are asked about: a unary
// call, the opening of a stream, or one of its messages. They must not change or keep it.
type Call struct {
	Context context.Context
	Method  string // as in "/package.Service/Method"
	Request any    // the message; nil at the opening of a stream

	clients  *clients         // nil unless an Interceptor made it
	conn     *grpc.ClientConn // nil unless a Throttle made it
	repeated string           // a name that a key function has read, and that has several values
}

// metadata returns the first value of a name, which must be in lower case.
func (c *Call) metadata(name string) string {
	var values []string
	if c.conn != nil {
		md, _ := metadata.FromOutgoingContext(c.Context)
		values = md[name]
	} else {
		values = metadata.ValueFromIncomingContext(c.Context, name)
	}
	if len(values) == 0 {
		return ""
	}
	if len(values) > 1 && web.Distinct(values) != nil {
		c.repeated = name
	}
	return values[0]
}

// allKeys is a [requestlimit.Limit.AllKeys]. It goes by what the key function has noted on
// the call, so it works through any function of the user's around one of ours.
func allKeys(c *Call, key KeyFunc) (map[string]*Call, error) {
	if c.repeated == "" {
		return nil, nil
	}
	return web.AllKeys(c, func(c *Call) (_ string, copies []*Call, _ error) {
		found := key(c)
		all, _ := metadata.FromIncomingContext(c.Context)
		for _, value := range web.Distinct(all[c.repeated]) {
			md, call := maps.Clone(all), *c
			md[c.repeated] = []string{value}
			call.Context = metadata.NewIncomingContext(c.Context, md)
			copies = append(copies, &call)
		}
		return found, copies, nil
	})
}

// isHealthCheck goes by whole names, since a server with an unknown-service handler serves any.
func isHealthCheck(method string) bool {
	const service = "/grpc.health.v1.Health/"
	return method == service+"Check" || method == service+"Watch" || method == service+"List"
}
