package report

import (
	g "maragu.dev/gomponents"
	"maragu.dev/gomponents/html"

	"github.com/ratelimiter/ratelimiter/cmd/internal/cli"
)

// phrase and sentence are the only ways for a log's text to reach the page.
func phrase(text string) g.Node   { return g.Text(cli.Visible(textWidth, text)) }
func sentence(text string) g.Node { return g.Text(cli.Visible(maxSentence, text)) }

func warning(text string) g.Node { return html.P(html.Class("warning"), sentence(text)) }
func note(text string) g.Node    { return g.If(text != "", html.P(html.Class("note"), sentence(text))) }

// pair puts two things side by side where there is room.
func pair(left, right g.Node) g.Node { return html.Div(html.Class("pair"), left, right) }

func (t table) node() g.Node {
	return t.nodeWith(func(_ int, name g.Node) g.Node { return name })
}

// nodeWith lets the caller add to each row's name. Each cell carries its head, which a narrow screen shows beside it.
func (t table) nodeWith(decorate func(row int, name g.Node) g.Node) g.Node {
	if len(t.Rows) == 0 {
		return nil
	}
	var rows g.Group
	for i, row := range t.Rows {
		cells := g.Group{html.Th(g.Attr("scope", "row"), decorate(i, phrase(row[0])))}
		for j := 1; j < len(row); j++ {
			cells = append(cells, html.Td(html.Data("head", t.Heads[j]), phrase(row[j])))
		}
		rows = append(rows, html.Tr(cells))
	}
	heads := g.Map(t.Heads, func(head string) g.Node { return html.Th(g.Attr("scope", "col"), g.Text(head)) })
	return html.Table(g.If(len(t.Heads) > 3, html.Class("many")), html.THead(html.Tr(heads)), html.TBody(rows))
}

// A figure is a chart with its words.
type figure struct {
	title, caption string
	legend         []string // what the two colors mean, if both can appear
	plot           func(width int) plot
}

func (f figure) node() g.Node {
	chart := func(class string, width int) g.Node {
		return html.Div(html.Class(class), html.Role("img"), html.Aria("label", f.title), f.plot(width).svg(width))
	}
	legend := g.Map(f.legend, func(meaning string) g.Node { return html.Li(g.Text(meaning)) })
	return html.Figure(
		html.Div(html.Class("top"), html.H3(g.Text(f.title)), g.If(len(legend) > 0, html.Ul(html.Class("legend"), legend))),
		chart("wide", wideChart), chart("narrow", narrowChart),
		html.FigCaption(html.Class("note"), sentence(f.caption)),
	)
}
