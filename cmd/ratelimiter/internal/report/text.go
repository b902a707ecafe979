package report

import (
	"bufio"
	"io"
	"strings"

	"github.com/rivo/uniseg"

	"github.com/ratelimiter/ratelimiter/cmd/internal/cli"
)

const (
	textWidth    = 100
	textKeys     = 5
	nameWidth    = 60
	minNameWidth = 12
	maxSentence  = 1000 // columns; a warning may quote a log
	gap          = "  "
)

// WriteText writes the report for a terminal of 100 columns.
func (r *Report) WriteText(w io.Writer) error {
	out := terminal{bufio.NewWriter(w)}
	out.paragraph("", r.aboutLog())
	out.paragraph("", r.verdict())
	out.paragraph("", r.aboutSkipped())
	if r.FirstSkipped != nil {
		out.line(gap + cli.Visible(textWidth-len(gap), r.FirstSkipped.Text))
	}
	out.warnings("", r.Warnings)

	rules := r.matchedRules()
	summary, note := r.summary(rules)
	out.table("", summary)
	out.paragraph("", note)

	for _, rule := range rules {
		out.line("")
		if r.Suggesting {
			out.paragraph("", rule.peaksTitle())
		} else {
			out.paragraph("", cli.Visible(nameWidth, rule.title())+": "+rule.settings())
			out.paragraph(gap, rule.outcome())
		}
		out.warnings(gap, rule.Warnings)
		out.table(gap, r.topKeys(rule, textKeys))
		if !r.Suggesting {
			out.table(gap, rule.otherLimits())
			out.table(gap, rule.otherAlgorithms())
		}
	}
	if len(rules) > 0 {
		out.line("")
		out.paragraph("", r.peakMeaning())
	}
	if lead, file := r.example(); file != "" {
		out.line("")
		out.paragraph("", lead)
		out.line("\n" + file)
	}
	return out.Flush()
}

// A terminal lays out text. Its writer keeps the first error for Flush.
type terminal struct{ *bufio.Writer }

func (t terminal) line(text string) { _, _ = t.WriteString(text + "\n") }

func (t terminal) warnings(indent string, warnings []string) {
	for _, warning := range warnings {
		t.paragraph(indent+"Warning: ", warning)
	}
}

// paragraph wraps text, and lines it up after the prefix. It writes nothing for empty text.
func (t terminal) paragraph(prefix, text string) {
	width, line := textWidth-len(prefix), ""
	for word := range strings.FieldsSeq(cli.Visible(maxSentence, text)) {
		word = cli.Visible(width, word)
		switch {
		case line == "":
			line = word
		case uniseg.StringWidth(line+" "+word) <= width:
			line += " " + word
		default:
			t.line(prefix + line)
			prefix, line = strings.Repeat(" ", len(prefix)), word
		}
	}
	if line != "" {
		t.line(prefix + line)
	}
}

// table gives the names what room the figures leave. text/tabwriter cannot: it counts a wide character
// as one column, and aligns all columns to the same side.
func (t terminal) table(indent string, content table) {
	if len(content.Rows) == 0 {
		return
	}
	rows := append([][]string{content.Heads}, content.Rows...)
	widths := make([]int, len(content.Heads))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], uniseg.StringWidth(cli.Visible(nameWidth, cell)))
		}
	}
	left := textWidth - len(indent)
	for _, width := range widths[1:] {
		left -= len(gap) + width
	}
	left = min(max(left, minNameWidth), nameWidth)
	widths[0] = min(widths[0], left)

	t.line("")
	for _, row := range rows {
		name := cli.Visible(left, row[0])
		cells := []string{name + padding(name, widths[0])}
		for i := 1; i < len(row); i++ {
			figure := cli.Visible(nameWidth, row[i])
			cells = append(cells, padding(figure, widths[i])+figure)
		}
		t.line(indent + strings.Join(cells, gap))
	}
}

func padding(cell string, width int) string {
	return strings.Repeat(" ", max(width-uniseg.StringWidth(cell), 0))
}
