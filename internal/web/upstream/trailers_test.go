package upstream_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTrailersAreForwardedUnlessTheyCouldReplaceAHeader(t *testing.T) {
	received := make(chan http.Header, 1)
	address := front(t, serve(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		received <- r.Trailer
	}), nil)
	req, err := http.NewRequest(http.MethodPost, address, io.MultiReader(strings.NewReader("body")))
	require.NoError(t, err)
	req.Header.Set("X-Api-Key", "alice")
	req.Trailer = http.Header{
		"Content-Digest": {"sum"},
		"X-Api-Key":      {"bob"}, "X_api_key": {"bob"}, "Authorization": {"Bearer bob"}, "X-Forwarded-For": {"192.0.2.1"},
	}
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	assert.Equal(t, http.Header{"Content-Digest": {"sum"}}, <-received)
}
