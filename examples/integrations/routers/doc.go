// Package routers tests that rule files read a path as real routers do, so that
// no spelling of it reaches a handler without being charged to that handler's rule.
//
// The spellings are the same on every run. To try more, and others:
//
//	go test ./routers -spellings 50000 -seed 2
package routers
