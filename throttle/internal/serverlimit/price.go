package serverlimit

// A price is what a server charges for each unit of the user's cost. The cost is only an
// estimate, 1 if there is none, and one cost stands for input and output tokens alike.
type price struct {
	perCost float64 // 0 if the server counts requests

	// The report with which the next is compared.
	usable    bool
	remaining float64
	answer    answer
}

func firstPrice(o *observation) price {
	amount := 1.0
	switch {
	case o.unit == tokens && o.limit == unknown:
		amount = o.own.cost
	case o.unit == tokens && o.own.cost > 1:
		amount = min(o.limit-o.remaining, o.own.cost)
	case o.unit == tokens:
		amount = min(o.limit-o.remaining, o.limit/4) // others may have used most of that
	case o.unit != unnamed || o.own.cost <= 1:
		return price{}
	}
	return price{perCost: max(amount, 1) / o.own.cost}
}

// observe compares what has gone from the budget with what has been sent, from one report to
// the next whose request left after that one came. It is called before b's counts see o.
func (p *price) observe(b *budget, o *observation) {
	switch last := &p.answer; {
	case p.perCost == 0:
		return
	case o.refused: // it was not charged, so the comparison starts again after it
		if o.unit == tokens && o.remaining < b.size/2 {
			p.perCost = max(p.perCost, o.remaining/o.own.cost)
		}
		p.usable, p.answer = false, *o.answer
		return
	case o.upTo.count <= last.total.count:
		return
	case p.usable && (b.refillsEvenly() || o.remaining <= p.remaining): // a window that has risen is a new one
		asOfRequest := p.closestFit(b, o, o.sent-last.sent, o.upTo.cost-last.upTo.cost)
		asOfAnswer := p.closestFit(b, o, o.received-last.received, o.total.cost-last.total.cost)
		seen := max(asOfRequest, asOfAnswer, 1/o.own.cost)
		if o.unit == tokens { // so that one burst by another client is not taken for our price
			seen = min(seen, 3*p.perCost)
		}
		// Too high is the safe side, so it falls more slowly than it rises.
		p.perCost = max((p.perCost+seen)/2, (7*p.perCost+seen)/8)
	}
	p.usable, p.remaining, p.answer = true, o.remaining, *o.answer
}

// closestFit returns the price nearest to ours that explains the two reports. There
// are several if the budget may have been full in between, and so gained nothing.
func (p *price) closestFit(b *budget, o *observation, between instant, cost float64) float64 {
	had := p.remaining
	if b.refillsEvenly() {
		had += b.bucket.perSecond * between.Seconds()
	}
	return min(max(p.perCost, (min(had, b.size)-o.remaining)/cost), (had-o.remaining)/cost)
}
