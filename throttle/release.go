package throttle

import (
	"io"
	"net/http"
	"sync"
)

// releaseAfter calls release once the response that send returns has ended, or there is none.
func releaseAfter(release func(), send func() (*http.Response, error)) (resp *http.Response, err error) {
	defer func() {
		if resp == nil || err != nil || resp.Body == nil || resp.Body == http.NoBody {
			release()
			return
		}
		body := releasingBody{resp.Body, sync.OnceFunc(release)}
		if w, upgraded := resp.Body.(io.Writer); upgraded { // the caller of a 101 writes to it too
			resp.Body = &upgradedBody{body, w}
		} else {
			resp.Body = &body
		}
	}()
	return send()
}

type releasingBody struct {
	io.ReadCloser
	release func()
}

type upgradedBody struct {
	releasingBody
	io.Writer
}

func (b releasingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.release()
	}
	return n, err
}

func (b releasingBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}
