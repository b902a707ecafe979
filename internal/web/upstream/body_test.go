package upstream_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/internal/web/upstream"
)

// A lateBody puts off any read after its end, as a busy CPU can.
type lateBody struct {
	io.ReadCloser
	until <-chan struct{}
	ended bool
}

func (b *lateBody) Read(p []byte) (int, error) {
	if b.ended {
		<-b.until
	}
	n, err := b.ReadCloser.Read(p)
	b.ended = err == io.EOF
	return n, err
}

func TestAPromptAnswerToAnUploadIsNotCutOff(t *testing.T) {
	const size = 1 << 20 // too much for any buffer on the way
	answered := make(chan struct{})
	proxy, err := upstream.New(serve(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.(http.Flusher).Flush()
		<-answered
		_, _ = w.Write(make([]byte, 16*size))
	}), upstream.Options{})
	require.NoError(t, err)
	address := serve(t, func(w http.ResponseWriter, r *http.Request) {
		r.Body = &lateBody{ReadCloser: r.Body, until: answered}
		proxy.ServeHTTP(w, r)
	})

	resp, err := http.Post(address.String(), "text/plain", strings.NewReader(strings.Repeat("x", size)))
	close(answered)
	require.NoError(t, err)
	defer resp.Body.Close()
	n, err := io.Copy(io.Discard, resp.Body)
	require.NoError(t, err)
	assert.EqualValues(t, 16*size, n)
}
