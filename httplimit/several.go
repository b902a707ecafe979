package httplimit

import (
	"crypto/rand"
	"strings"
)

// A KeyFunc returns one string, but a header that is sent twice gives a request two keys.
// They travel as one string, set off by a separator that no client can guess.
var separator = "\x00" + rand.Text()

// several is the key of a request that has all of values.
func several(values []string) string {
	if len(values) < 2 {
		return strings.Join(values, "")
	}
	return separator + strings.Join(values, separator)
}

func isSeveral(key string) bool { return key[0] == 0 && strings.HasPrefix(key, separator) }

// valuesOf undoes several, for a key that is not empty.
func valuesOf(key string) []string {
	return strings.Split(strings.TrimPrefix(key, separator), separator)
}
