package remote

// A journal is the transport of a storage whose processes replay each other's ops. The
// refund of a reservation depends on what came after it, which no stored op can say. So
// that goes by compare-and-swap, and writes a state that every release reads.
type journal struct {
	Transport
	swapper *swapper
}

func (j *journal) Submit(c *Call) {
	if c.Op.FullAt != 0 {
		j.swapper.Submit(c)
	} else {
		j.Transport.Submit(c)
	}
}
