// Package web is the part of limiting HTTP requests that needs no particular
// server: who the client is, how keys and paths are spelled, and what the answer
// says. The middleware, the proxies and the service all go through it.
package web

import (
	"errors"
	"slices"
	"strconv"
	"strings"
)

// Join makes one key of several parts. Different lists never give the same key.
func Join(parts ...string) string {
	key := make([]byte, 0, 128)
	for _, part := range parts {
		key = AppendPart(key, part)
	}
	return string(key)
}

// AppendPart is one step of [Join]. A part goes behind its length, so that it
// needs no escaping.
func AppendPart[T string | []byte](key []byte, part T) []byte {
	key = append(strconv.AppendInt(key, int64(len(part)), 10), ':')
	return append(append(key, part...), ',')
}

// Split undoes [Join]. It returns nil for a key that Join did not make.
func Split(key string) (parts []string) {
	for key != "" {
		digits, rest, _ := strings.Cut(key, ":")
		n, err := strconv.Atoi(digits)
		if err != nil || n < 0 || n >= len(rest) || rest[n] != ',' {
			return nil
		}
		parts, key = append(parts, rest[:n]), rest[n+1:]
	}
	return parts
}

// Combine returns the function that joins the keys of a request. If one is "", so is the whole.
func Combine[Request any](keys []func(*Request) string) (func(*Request) string, error) {
	if len(keys) == 0 || slices.ContainsFunc(keys, func(k func(*Request) string) bool { return k == nil }) {
		return nil, errors.New("a combined key needs at least one key function, and none that is nil")
	}
	keys = slices.Clone(keys)
	return func(r *Request) string {
		joined := make([]byte, 0, 128)
		for _, key := range keys {
			part := key(r)
			if part == "" {
				return ""
			}
			joined = AppendPart(joined, part)
		}
		return string(joined)
	}, nil
}

// JoinEach is one step of [Join] for every pair of a key so far and a value of the next
// part. It stops at one over [MaxValues].
func JoinEach(keys, values []string) (joined []string) {
	for _, key := range keys {
		for _, value := range values {
			joined = AppendNew(joined, string(AppendPart([]byte(key), value)))
		}
	}
	return joined
}

// A client that can choose its key must not be able to spend the allowance of a
// keyless address. So a keyless request's key begins with exactly one marker, and
// no other does.
const marker = "~"

// Keyed returns the limiter's key for a request that has one: nearly always key itself.
func Keyed(key string) string {
	if strings.HasPrefix(key, marker) {
		return marker + key
	}
	return key
}

// Keyless returns the limiter's key for a request that has only its
// [Clients.Key]. It is never one that [Keyed] returns.
func Keyless(client string) string { return marker + client }

// KeyOr returns the limiter's key for a request whose key may be "". client is called only then.
func KeyOr[Request any](key string, client func(Request) string, r Request) string {
	if key == "" {
		return Keyless(client(r))
	}
	return Keyed(key)
}

// Unmark undoes [Keyed] or [Keyless], and says which.
func Unmark(limiterKey string) (key string, keyless bool) {
	key, marked := strings.CutPrefix(limiterKey, marker)
	return key, marked && !strings.HasPrefix(key, marker)
}

const preflightPrefix = marker + "preflight "

// CutPreflight undoes [Preflight], and reports whether there was anything to undo.
func CutPreflight(key string) (string, bool) { return strings.CutPrefix(key, preflightPrefix) }

// Preflight returns the key under which the preflights of a limiter's key are counted.
// It is never one that [Keyed] or [Keyless] returns.
func Preflight(key string) string { return preflightPrefix + key }
