package web

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestABodyWithTrailersIsNotReadInTheBackground(t *testing.T) {
	r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader("body"))
	r.ContentLength, r.Trailer = -1, http.Header{"Content-Digest": nil}
	body := r.Body
	watchHangUp(r)
	assert.IsType(t, body, r.Body)
}
