package service

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http/httputil"

	"github.com/valyala/fasthttp"
)

const (
	usualHeaderSize = 4 << 10
	chunkedLength   = -1 // what fasthttp gives as the length of a chunked body
)

// A requestReader reads the requests of a connection, in memory that grows with
// the headers that have come and not at all with a body.
type requestReader struct {
	conn  io.ReadWriter
	in    *bufio.Reader // small, or a larger one while that holds anything
	small *bufio.Reader
}

func newRequestReader(conn io.ReadWriter) *requestReader {
	small := bufio.NewReaderSize(conn, usualHeaderSize)
	return &requestReader{conn: conn, in: small, small: small}
}

// await reports whether another request has begun to arrive.
func (r *requestReader) await() bool {
	for {
		if r.in.Buffered() == 0 {
			r.in = r.small
		}
		next, err := r.in.Peek(1)
		if err != nil {
			return false
		}
		if next[0] != '\r' && next[0] != '\n' { // some clients send an empty line after a body
			return true
		}
		_, _ = r.in.Discard(1) // it is in the buffer
	}
}

// read reads a request's headers, and discards its body.
func (r *requestReader) read(request *fasthttp.Request) error {
	err := request.Header.Read(r.in)
	for err != nil && errors.As(err, new(*fasthttp.ErrSmallBuffer)) && r.in.Size() < maxHeaderSize {
		r.grow()
		err = request.Header.Read(r.in)
	}
	if err != nil {
		return err
	}
	length := request.Header.ContentLength()
	switch {
	case length > maxBodySize:
		return fasthttp.ErrBodyTooLarge
	case length <= 0 && length != chunkedLength:
		return nil
	}
	if request.MayContinue() {
		if _, err := io.WriteString(r.conn, "HTTP/1.1 100 Continue\r\n\r\n"); err != nil {
			return err
		}
	}
	if length == chunkedLength {
		return r.discardChunks()
	}
	_, err = r.in.Discard(length)
	return err
}

// grow moves what has been read to a buffer of twice the size.
func (r *requestReader) grow() {
	held, _ := r.in.Peek(r.in.Buffered()) // which cannot fail
	r.in = bufio.NewReaderSize(io.MultiReader(bytes.NewReader(bytes.Clone(held)), r.conn), 2*r.in.Size())
	r.small.Reset(r.conn)
}

func (r *requestReader) discardChunks() error {
	_, err := bufio.NewReaderSize(httputil.NewChunkedReader(r.in), 1<<10).Discard(maxBodySize + 1)
	switch {
	case err == nil:
		return fasthttp.ErrBodyTooLarge
	case !errors.Is(err, io.EOF):
		return err
	}
	// Trailers are kept apart, or they could name another key or path than the headers.
	return new(fasthttp.RequestHeader).ReadTrailer(r.in)
}
