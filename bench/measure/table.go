package measure

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Better says which way a table's figures should go.
type Better int

// A table that is Unranked has no ratios.
const (
	Unranked Better = iota
	Lower
	Higher
)

// A Table is a set of cells in one unit.
type Table struct {
	Title  string // names the unit
	Better Better
	Rows   []Row
}

// Ratio is how many times better ours is than the best of the others in r.
func (t Table) Ratio(r Row) float64 {
	ratio := math.Inf(1)
	for _, peer := range r.Figures[1:] {
		if t.Better == Lower {
			ratio = min(ratio, peer.Value/r.Figures[0].Value)
		} else {
			ratio = min(ratio, r.Figures[0].Value/peer.Value)
		}
	}
	return ratio
}

// String renders the table as Markdown.
func (t Table) String() string {
	var names []string
	for _, r := range t.Rows {
		for _, f := range r.Figures {
			if !slices.Contains(names, f.Name) {
				names = append(names, f.Name)
			}
		}
	}
	head := append([]string{t.Title}, names...)
	if t.Better != Unranked {
		head = append(head, "ratio")
	}
	var out strings.Builder
	line := func(cells []string) { fmt.Fprintf(&out, "| %s |\n", strings.Join(cells, " | ")) }
	line(head)
	line(append([]string{"---"}, slices.Repeat([]string{"--:"}, len(head)-1)...))

	var logSum, ranked float64
	for _, r := range t.Rows {
		cells := make([]string, len(head))
		cells[0] = r.Cell
		for _, f := range r.Figures {
			cells[1+slices.Index(names, f.Name)] = format(f.Value)
		}
		if t.Better != Unranked && len(r.Figures) > 1 {
			cells[len(head)-1] = fmt.Sprintf("**%.2fx**", t.Ratio(r))
			logSum += math.Log(t.Ratio(r))
			ranked++
		}
		line(cells)
	}
	if ranked > 3 {
		cells := make([]string, len(head))
		cells[0], cells[len(head)-1] = "geometric mean", fmt.Sprintf("**%.2fx**", math.Exp(logSum/ranked))
		line(cells)
	}
	return out.String()
}

// Ratios reads the cells and their ratios back from tables that String rendered.
func Ratios(markdown string) (ratios []Figure) {
	for _, row := range regexp.MustCompile(`(?m)^\| (.*?) \| \d.*\*\*([\d.]+)x\*\* \|$`).FindAllStringSubmatch(markdown, -1) {
		ratios = append(ratios, Figure{row[1], Must(strconv.ParseFloat(row[2], 64))})
	}
	return ratios
}

func format(v float64) string {
	decimals := 0
	switch {
	case v == math.Trunc(v):
	case v < 10:
		decimals = 2
	case v < 1000:
		decimals = 1
	}
	return strconv.FormatFloat(v, 'f', decimals, 64)
}
