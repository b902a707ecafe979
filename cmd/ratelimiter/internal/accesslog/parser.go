package accesslog

const formatNames = "common, combined and vhost_combined (nginx, Apache), Caddy's JSON, Traefik's text and JSON, " +
	"Envoy's and Istio's text and JSON, and AWS Application Load Balancer"

type outcome int

const (
	unknownFormat outcome = iota
	noRequest             // a known format, but what the client sent was not HTTP and never reached a rule
	hasRequest
)

type format int

const (
	commonFormat format = iota
	caddyFormat
	traefikJSONFormat
	envoyFormat
	envoyJSONFormat
	albFormat
	formatCount
)

// A parser reads the lines of one file, each in whichever format it has.
type parser struct {
	lastFormat format
	common     commonParser
}

// parse overwrites r. A line that is not terminated may have been cut short.
func (p *parser) parse(line string, terminated bool, r *Request) outcome {
	for i := range formatCount {
		f := (p.lastFormat + i) % formatCount
		if result := p.parseAs(f, line, terminated, r); result != unknownFormat {
			p.lastFormat = f
			return result
		}
	}
	return unknownFormat
}

func (p *parser) parseAs(f format, line string, terminated bool, r *Request) outcome {
	*r = Request{Duration: unknownDuration}
	switch f {
	case commonFormat: // the only one in which the start of a line can pass for a whole line
		return p.common.parse(line, terminated, r)
	case caddyFormat:
		return parseCaddy(line, r)
	case traefikJSONFormat:
		return parseTraefikJSON(line, r)
	case envoyFormat:
		return parseEnvoy(line, r)
	case envoyJSONFormat:
		return parseEnvoyJSON(line, r)
	default:
		return parseALB(line, r)
	}
}
