package httplimit

import (
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
)

// Of a header that is sent twice, some backends read the first line and some the last. A
// key function reads the first, so the middleware asks it again about the last, and charges
// both keys. That works through any function of the user's around one of ours.

// keyHeaders are the names that key functions have been made for. To look for those is
// far cheaper than to go through all of a request's headers.
var keyHeaders struct {
	adding sync.Mutex
	names  atomic.Pointer[[]string]
}

func init() { keyHeaders.names.Store(&[]string{"Authorization"}) }

func addKeyHeader(name string) {
	keyHeaders.adding.Lock()
	defer keyHeaders.adding.Unlock()
	if names := *keyHeaders.names.Load(); !slices.Contains(names, name) {
		keyHeaders.names.Store(new(append(slices.Clip(names), name)))
	}
}

// withLastLines returns a copy of r that has only the last line of each of keyHeaders,
// or nil if none of them is repeated.
func withLastLines(r *http.Request) (last *http.Request) {
	for _, name := range *keyHeaders.names.Load() {
		if lines := r.Header[name]; len(lines) > 1 {
			if last == nil {
				last = new(*r)
				last.Header = maps.Clone(r.Header)
			}
			last.Header[name] = lines[len(lines)-1:]
		}
	}
	return last
}
