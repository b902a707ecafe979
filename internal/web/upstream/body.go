package upstream

import "io"

// A finalBody is not read again once it has ended. The transport reads once more after a
// body of known length, to check that length. If the backend has answered by then, the
// server has closed the body, and the transport would take that error for a reason to cut
// the response off.
type finalBody struct {
	io.ReadCloser
	ended bool
}

func (b *finalBody) Read(p []byte) (int, error) {
	if b.ended {
		return 0, io.EOF
	}
	n, err := b.ReadCloser.Read(p)
	b.ended = err == io.EOF
	return n, err
}
