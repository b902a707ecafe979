package report

import (
	"io"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/go-analyze/charts/chartdraw"
	g "maragu.dev/gomponents"
)

// Text in an SVG shrinks with it, so each chart is drawn at two widths, and the page's styles show one.
const (
	wideChart   = 540
	narrowChart = 310
	chartHeight = 240
	minBar      = 4 // pixels, so that one request shows beside a million
)

// A plot holds only numbers and dates. No text from a log reaches a chart, which is why the page can trust its SVG.
type plot struct {
	x, y   axis
	layers []layer
}

// class leaves colors to the page's styles, which have a light and a dark set. The size is for measuring text.
func class(name string) chartdraw.Style {
	return chartdraw.Style{ClassName: name, Font: chartdraw.GetDefaultFont(), FontSize: 9}
}

func (p plot) svg(width int) g.Node {
	background, hidden := class("blank"), chartdraw.Hidden()
	background.Padding = chartdraw.Box{Top: 24, Left: 2, Right: 4, Bottom: 4, IsSet: true}
	chart := chartdraw.Chart{
		Width: width, Height: chartHeight, Background: background, Canvas: class("blank"),
		XAxis:          chartdraw.XAxis{Range: &p.x, Style: class("axis"), GridMajorStyle: hidden, GridMinorStyle: hidden},
		YAxis:          chartdraw.YAxis{Range: &p.y, Style: class("scale"), Zero: chartdraw.GridLine{Style: hidden}, GridMajorStyle: hidden, GridMinorStyle: hidden},
		YAxisSecondary: chartdraw.HideYAxis(),
	}
	for _, draw := range append([]layer{p.drawGrid}, p.layers...) {
		chart.Series = append(chart.Series, series{draw: draw})
	}
	return g.NodeFunc(func(w io.Writer) error { return chart.Render(chartdraw.SVG, w) })
}

// drawGrid stands in for the library's grid, whose lines cannot have a class.
func (p plot) drawGrid(c canvas) {
	for _, tick := range p.y.ticks {
		c.line("grid", c.box.Left, c.y(tick.Value), c.box.Right, c.y(tick.Value))
	}
}

// An axis has ticks of its own. Given to the chart directly, the first and last would become its ends.
type axis struct {
	chartdraw.ContinuousRange
	ticks []chartdraw.Tick
}

func (a *axis) GetTicks(chartdraw.ValueFormatter) []chartdraw.Tick { return a.ticks }

func (a *axis) mark(value float64, label string) {
	a.ticks = append(a.ticks, chartdraw.Tick{Value: value, Label: label})
}

// short writes 20,000 as 20k.
func short(n float64) string { return strings.ReplaceAll(humanize.SIWithDigits(n, 1, ""), " ", "") }

// A layer draws on a chart, above those before it.
type layer func(canvas)

// A canvas is a renderer with the scales that the chart settled on.
type canvas struct {
	chartdraw.Renderer
	box            chartdraw.Box
	xRange, yRange chartdraw.Range
}

func (c canvas) x(value float64) int { return c.box.Left + c.xRange.Translate(value) }
func (c canvas) y(value float64) int { return c.box.Bottom - c.yRange.Translate(value) }

func (c canvas) line(name string, x1, y1, x2, y2 int) {
	c.SetClassName(name)
	c.MoveTo(x1, y1)
	c.LineTo(x2, y2)
	c.Stroke()
}

// A series lets the chart draw a layer.
type series struct {
	chartdraw.ContinuousSeries
	draw layer
}

func (s series) Render(r chartdraw.Renderer, box chartdraw.Box, x, y chartdraw.Range, _ chartdraw.Style) {
	s.draw(canvas{r, box, x, y})
}

// bars draws each height from x = its index to the next, and downwards if it is negative.
// The library's own histogram rounds narrow and low bars away.
func bars(name string, heights []float64) layer {
	return func(c canvas) {
		c.SetClassName(name)
		defer c.ResetStyle()
		base, roomy := c.y(0), c.x(1)-c.x(0) >= 8
		for i, height := range heights {
			if height == 0 {
				continue
			}
			left, right := c.x(float64(i)), c.x(float64(i+1))
			if roomy {
				left, right = left+1, right-1
			}
			right = max(right, left+2)
			end := min(c.y(height), base-minBar)
			if height < 0 {
				end = max(c.y(height), base+minBar)
			}
			c.MoveTo(left, base)
			c.LineTo(left, end)
			c.LineTo(right, end)
			c.LineTo(right, base)
		}
		c.Fill()
	}
}
