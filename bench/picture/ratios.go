// Package picture draws the manual's SVG pictures.
package picture

import (
	"fmt"
	"html"
	"math"
	"strings"

	"github.com/ratelimiter/ratelimiter/bench/measure"
)

const (
	width = 860

	blue, orange, grey, ink = "#2166ac", "#d6604d", "#cccccc", "#222222"
)

type canvas struct{ strings.Builder }

func (c *canvas) box(x, y, w, h float64, colour string) {
	fmt.Fprintf(c, `<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f" fill="%s"/>`+"\n", x, y, w, h, colour)
}

func (c *canvas) text(x, y float64, attributes, text string) {
	fmt.Fprintf(c, `<text x="%.1f" y="%.1f" %s>%s</text>`+"\n", x, y, attributes, html.EscapeString(text))
}

const bold, centred, rightAligned = `font-weight="bold"`, `text-anchor="middle"`, `text-anchor="end"`

func (c *canvas) svg(height float64) string {
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%.0f" font-family="sans-serif" font-size="12" fill="%s">
<rect width="100%%" height="100%%" fill="white"/>
%s</svg>
`, width, height, ink, c.String())
}

// A Group is a heading with its cells.
type Group struct {
	Title  string
	Ratios []measure.Figure
}

// Ratios draws a bar for each cell, from 1x, on a logarithmic scale.
func Ratios(groups []Group) string {
	x := func(ratio float64) float64 { return 540 + 55*math.Log2(ratio) }
	var grid, bars canvas
	y := 50.0
	for _, g := range groups {
		y += 24
		bars.text(12, y, bold, g.Title)
		for _, r := range g.Ratios {
			y += 17
			bars.text(24, y, "", r.Name)
			colour := blue
			if r.Value < 1 {
				colour = orange
			}
			bars.box(min(x(1), x(r.Value)), y-10, math.Abs(x(r.Value)-x(1)), 12, colour)
			bars.text(max(x(1), x(r.Value))+5, y, "", fmt.Sprintf("%.2fx", r.Value))
		}
	}
	grid.text(12, 22, bold, "Times better than the best peer of each cell")
	for ratio := 0.25; ratio <= 16; ratio *= 2 {
		grid.box(x(ratio), 56, 0.6, y-48, grey)
		grid.text(x(ratio), 48, centred, fmt.Sprint(ratio, "x"))
	}
	grid.WriteString(bars.String())
	return grid.svg(y + 20)
}
