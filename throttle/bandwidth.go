package throttle

import (
	"context"
	"io"

	"github.com/ratelimiter/ratelimiter"
)

// NewReader returns a reader that charges bucket 1 for each byte of r, and waits
// until that fits. A read of any size works, but may return less than r has ready.
// Streams on one key share its rate. The reader is for one goroutine at a time.
//
// Bytes are charged once r has given them, so a silent r costs nothing. A wait ends
// with ctx, though a read of r itself does not. Bytes that could not be charged are
// kept for the next Read. An in-flight limit or a Cloner cannot count bytes, and Read
// then returns [errors.ErrUnsupported].
func NewReader(ctx context.Context, r io.Reader, bucket ratelimiter.Bucket) io.Reader {
	return &reader{source: r, meter: meter{ctx: ctx, bucket: bucket}}
}

type reader struct {
	source io.Reader
	meter  meter

	held    []byte // read from the source, and not yet charged
	heldErr error  // what the source returned with them
}

func (r *reader) Read(p []byte) (int, error) {
	if err := r.meter.ready(); err != nil || len(p) == 0 {
		return 0, err
	}
	if len(r.held) > 0 {
		return r.readHeld(p)
	}
	n, sourceErr := r.source.Read(p[:min(len(p), r.meter.maxRead())])
	if n <= 0 {
		if sourceErr != nil {
			r.meter.stop()
		}
		return 0, sourceErr
	}
	paid, err := r.meter.pay(n)
	if paid < n {
		r.held, r.heldErr = append(r.held, p[paid:n]...), sourceErr
	} else {
		err = sourceErr
	}
	r.meter.end(paid, err != nil)
	return paid, err
}

func (r *reader) readHeld(p []byte) (int, error) {
	paid, err := r.meter.pay(min(len(p), len(r.held)))
	r.held = r.held[copy(p, r.held[:paid]):]
	if len(r.held) == 0 {
		r.held, err = nil, r.heldErr
	}
	r.meter.end(paid, err != nil)
	return paid, err
}

// NewWriter returns a writer that charges bucket 1 for each byte, and waits until
// that fits before it writes to w. A write of any size works, but may reach w in
// several pieces. What w does not accept is refunded. In all else it is like [NewReader].
func NewWriter(ctx context.Context, w io.Writer, bucket ratelimiter.Bucket) io.Writer {
	return &writer{target: w, meter: meter{ctx: ctx, bucket: bucket}}
}

type writer struct {
	target io.Writer
	meter  meter
}

func (w *writer) Write(p []byte) (written int, err error) {
	for {
		if err := w.meter.ready(); err != nil || len(p) == 0 {
			return written, err
		}
		paid, err := w.meter.pay(len(p) - written)
		if err != nil {
			return written, err
		}
		n, err := w.target.Write(p[written : written+paid])
		n = min(max(n, 0), paid)
		if n < paid && err == nil {
			err = io.ErrShortWrite
		}
		w.meter.end(n, err != nil)
		written += n
		if err != nil || written == len(p) {
			return written, err
		}
	}
}
