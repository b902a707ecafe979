package accesslog

import (
	"net/netip"
	"strings"
	"time"
)

const commonTimeLayout = "02/Jan/2006:15:04:05 -0700"

// A commonParser reads the Common Log Format and those that add fields to it:
//
//	[vhost:port] client ident user [time] "request" status bytes ["referer" "agent" [more]]
type commonParser struct {
	// Parsing a stamp costs as much as the rest of a line, so it is done once a minute.
	minuteText, zoneText string
	minute               time.Time

	lastExtra string // what followed the bytes on the line before
}

func (p *commonParser) parse(line string, terminated bool, r *Request) outcome {
	head, rest, _ := strings.Cut(line, `] "`)
	stampStart := len(head) - len(commonTimeLayout)
	if stampStart < 0 || !p.setTime(head[stampStart:], r) {
		return unknownFormat
	}
	who, bracketed := strings.CutSuffix(head[:stampStart], " [")
	if !bracketed || !setClientAndUser(who, r) {
		return unknownFormat
	}
	requestLine, status, rest, ok := cutRequestLine(rest)
	size, extra, _ := cutByte(rest, ' ')
	if !ok || size != "-" && !isDigits(size) || !terminated && p.cutShort(extra) {
		return unknownFormat
	}
	p.lastExtra, r.Status = extra, status

	if headers, duration, isTraefik := cutTraefikFields(extra); isTraefik { // which escapes nothing
		r.Duration, r.headerText, r.findHeader = duration, headers, traefikHeader
		return r.setRequestLine(requestLine)
	}
	r.User, r.headerText, r.findHeader = unescape(r.User), extra, combinedHeader
	return r.setRequestLine(unescape(requestLine))
}

func (p *commonParser) setTime(stamp string, r *Request) bool {
	const secondsStart = len("02/Jan/2006:15:04:")
	minute, seconds, zone := stamp[:secondsStart], stamp[secondsStart:secondsStart+2], stamp[secondsStart+2:]
	if !isDigits(seconds) || seconds > "60" { // 60 is a leap second
		return false
	}
	if minute != p.minuteText || zone != p.zoneText {
		t, err := time.ParseInLocation(commonTimeLayout, minute+"00"+zone, time.UTC)
		if err != nil {
			return false
		}
		p.minuteText, p.zoneText, p.minute = minute, zone, t
	}
	r.WholeSeconds = true
	return r.setTime(p.minute.Add(time.Duration((seconds[0]-'0')*10+seconds[1]-'0') * time.Second))
}

// cutShort judges by the line before, since the start of a combined line is a common one.
func (p *commonParser) cutShort(extra string) bool {
	_, _, wasTraefik := cutTraefikFields(p.lastExtra)
	_, _, isTraefik := cutTraefikFields(extra)
	if wasTraefik || isTraefik {
		return !isTraefik
	}
	count, closed := countFields(extra)
	lastCount, _ := countFields(p.lastExtra)
	return !closed || count < lastCount
}

func countFields(s string) (count int, closed bool) {
	for closed = true; closed && s != ""; count++ {
		_, s, closed = cutField(s)
	}
	return count, closed
}

// setClientAndUser takes all that precedes the time. It is strict, so that a prefix
// added by syslog or a container runtime is not taken for the client.
func setClientAndUser(who string, r *Request) bool {
	client, user, noIdent := strings.Cut(who, " - ")
	if !noIdent {
		var rest string
		client, rest, _ = cutByte(who, ' ')
		_, user, _ = cutByte(rest, ' ')
		if user == "" || strings.Contains(user, " ") {
			return false
		}
	}
	if user != `""` { // Apache's empty name
		r.User = withoutDash(user)
	}
	var ok bool
	if r.Client, ok = parseHost(client); ok {
		return true
	}
	// Behind a proxy that it trusts, Traefik logs X-Forwarded-For here. That proxy wrote the last entry.
	if _, last, isList := strings.CutLast(client, ","); isList {
		r.Client, ok = parseHost(strings.TrimSpace(last))
		return ok
	}
	vhost, client, _ := cutByte(client, ' ')
	if r.Host, ok = parseHost(vhost); ok {
		r.Client, ok = parseHost(client)
	}
	return ok
}

// parseHost takes a name or an address, and drops any port.
func parseHost(s string) (host string, ok bool) {
	if isName(s) || s == "unix:" { // nginx's client on a Unix socket
		return withoutDash(s), true
	}
	if name, port, _ := cutByte(s, ':'); isName(name) && isDigits(port) {
		return name, true
	}
	if strings.Contains(s, " ") { // spares each vhost_combined line the allocation of an error
		return "", false
	}
	if strings.HasPrefix(s, "[") {
		s, _, _ = cutByte(s[1:], ']')
	}
	_, err := netip.ParseAddr(s)
	return s, err == nil
}

func combinedHeader(extra, name string) []string {
	if !strings.HasPrefix(extra, `"`) {
		return nil
	}
	var fields [3]string
	splitFields(extra, fields[:]) // missing ones stay empty
	switch name {
	case "Referer":
		return []string{unescape(fields[0])}
	case "User-Agent":
		return []string{unescape(fields[1])}
	case "X-Forwarded-For":
		if withoutDash(fields[2]) == "" { // spares most lines the allocation of two errors
			return nil
		}
		// nginx's image logs it here, but other configurations log a host name or a duration.
		last, _ := parseHost(strings.TrimSpace(fields[2][strings.LastIndexByte(fields[2], ',')+1:]))
		if _, err := netip.ParseAddr(last); err == nil {
			return []string{unescape(fields[2])}
		}
	}
	return nil
}
