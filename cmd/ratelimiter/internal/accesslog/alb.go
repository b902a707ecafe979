package accesslog

import "time"

// The places of the fields that AWS's Application Load Balancer writes. It adds new ones at the end.
const (
	albEnd         = 1
	albClient      = 3
	albStatus      = 8
	albRequestLine = 12
	albAgent       = 13
	albStart       = 21
)

func parseALB(line string, r *Request) outcome {
	var fields [albStart + 1]string
	if !splitFields(line, fields[:]) || !r.setRFC3339Time(fields[albEnd]) {
		return unknownFormat
	}
	end := r.Time
	if !r.setRFC3339Time(fields[albStart]) {
		return unknownFormat
	}
	// The three processing times leave out the transfer, and are -1 if the target did not answer.
	r.Duration = max(time.Duration(end-r.Time), 0)
	r.Status, _ = parseStatus(fields[albStatus])
	r.Client, r.headerText, r.findHeader = withoutPort(fields[albClient]), fields[albAgent], albHeader
	return r.setRequestLine(unescape(fields[albRequestLine]))
}

func albHeader(agent, name string) []string {
	if name != "User-Agent" {
		return nil
	}
	return []string{unescape(agent)}
}
