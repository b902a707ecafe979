package web_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimiter/ratelimiter/internal/web"
)

func TestABodyWithTrailersIsNotReadInTheBackground(t *testing.T) {
	r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader("body"))
	r.ContentLength, r.Trailer = -1, http.Header{"Content-Digest": nil}
	body := r.Body
	web.WatchHangUp(r)
	assert.IsType(t, body, r.Body)
}
