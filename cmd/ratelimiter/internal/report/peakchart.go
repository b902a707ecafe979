package report

import (
	"fmt"
	"math"
	"slices"

	"github.com/go-analyze/charts/chartdraw"
	g "maragu.dev/gomponents"
)

// A histogram counts keys by their peak. Most peaks are tiny and a few are huge, so its bins grow
// as 1, 2, 5, 10. The limit also ends a bin, so that no bin has keys from both sides of it.
type histogram struct {
	ends  []int // the highest peak that each bin takes
	keys  []int
	limit *int
	over  int // the first bin above the limit
}

func newHistogram(peaks []Peak, limit *int) histogram {
	h, highest := histogram{limit: limit}, max(peaks[len(peaks)-1].Peak, 10)
	if peaks[0].Peak == 0 {
		h.ends = append(h.ends, 0)
	}
	if limit != nil && *limit > 0 {
		h.ends, highest = append(h.ends, *limit), max(highest, *limit)
	}
	for i, end := 0, 0; end < highest; i++ {
		end = math.MaxInt
		if round := []float64{1, 2, 5}[i%3] * math.Pow10(i/3); round < math.MaxInt {
			end = int(round)
		}
		h.ends = append(h.ends, end)
	}
	slices.Sort(h.ends)
	h.ends = slices.Compact(h.ends)

	h.keys, h.over = make([]int, len(h.ends)), len(h.ends)
	for _, p := range peaks {
		bin, _ := slices.BinarySearch(h.ends, p.Peak)
		h.keys[bin] += p.Keys
	}
	if limit != nil {
		h.over = slices.Index(h.ends, *limit) + 1
	}
	return h
}

// peakFigure returns nil if there is nothing to draw.
func (r *Report) peakFigure(rule *Rule) g.Node {
	if len(rule.Peaks) == 0 {
		return nil
	}
	f := figure{
		title: "Number of " + r.keyNoun() + "s at each peak",
		caption: fmt.Sprintf("%s The highest is %s. A bar counts the peaks up to its right edge, and both scales are logarithmic.",
			r.peakMeaning(), number(rule.Peaks[len(rule.Peaks)-1].Peak)),
		plot: newHistogram(rule.Peaks, rule.Limit).plot,
	}
	missing := rule.Keys
	for _, p := range rule.Peaks {
		missing -= p.Keys
	}
	if missing > 0 {
		f.caption += fmt.Sprintf(" This leaves out %s with another limit.", count(missing, "key"))
	}
	if rule.Limit != nil {
		f.legend = []string{"Within the limit", "Over it"}
	}
	return f.node()
}

// barHeight is logarithmic, and leaves a single key a bar to be seen.
func barHeight(keys float64) float64 {
	if keys == 0 {
		return 0
	}
	return 0.4 + math.Log10(keys)
}

func (h histogram) plot(width int) (p plot) {
	most := max(float64(slices.Max(h.keys)), 10)
	p.x.Max, p.y.Max = float64(len(h.ends)), barHeight(most)*1.1
	for keys := 1.0; keys <= most; keys *= 10 {
		p.y.mark(barHeight(keys), short(keys))
	}

	const labelWidth = 42
	every, last := float64(labelWidth*len(h.ends))/float64(width), math.Inf(-1)
	for i, end := range h.ends {
		powerOfTen := float64(end) == math.Pow10(int(math.Round(math.Log10(float64(max(end, 1))))))
		if at := float64(i + 1); every <= 1 || powerOfTen && at-last >= every {
			p.x.mark(at, short(float64(end)))
			last = at
		}
	}

	within, over := make([]float64, len(h.keys)), make([]float64, len(h.keys))
	for i, keys := range h.keys {
		if i < h.over {
			within[i] = barHeight(float64(keys))
		} else {
			over[i] = barHeight(float64(keys))
		}
	}
	p.layers = []layer{bars("allowed", within), bars("refused", over), h.drawCounts}
	if h.limit != nil {
		p.layers = append(p.layers, h.drawLimit)
	}
	return p
}

// drawCounts labels the bars that are wide enough. The few heavy keys have the shortest labels, so theirs fit first.
func (h histogram) drawCounts(c canvas) {
	style := class("count")
	style.FontSize = 7.5
	for i, keys := range h.keys {
		label, left, right := number(keys), c.x(float64(i)), c.x(float64(i+1))
		if width := chartdraw.Draw.MeasureText(c, label, style).Width(); keys > 0 && width < right-left {
			chartdraw.Draw.Text(c, label, (left+right-width)/2, c.y(barHeight(float64(keys)))-4, style)
		}
	}
}

func (h histogram) drawLimit(c canvas) {
	x, label, style := c.x(float64(h.over)), "Limit "+number(*h.limit), class("limit")
	c.line("limit", x, c.box.Bottom, x, c.box.Top-4)
	width := chartdraw.Draw.MeasureText(c, label, style).Width()
	chartdraw.Draw.Text(c, label, max(min(x-width/2, c.box.Right-width), c.box.Left), c.box.Top-9, style)
}
