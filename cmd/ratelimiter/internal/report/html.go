package report

import (
	"cmp"
	_ "embed"
	"fmt"
	"io"
	"slices"

	g "maragu.dev/gomponents"
	"maragu.dev/gomponents/html"
)

//go:embed page.css
var pageStyles string

const (
	maxSections   = 50 // keeps the page to a few megabytes, however many rules matched
	contentPolicy = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
	pageTitle     = "Rate limit replay"
)

// WriteHTML writes the report as one web page, which has no script and fetches nothing.
//
// It does not use html/template, which calls methods by name. The linker would then keep every exported
// method of every dependency, and the service's binary would nearly double.
func (r *Report) WriteHTML(w io.Writer) error {
	rules, leftOut := r.rulesOnPage()
	sections := g.Group{r.overview(rules, leftOut)}
	for i, rule := range rules {
		sections = append(sections, html.Section(html.ID(sectionID(i)), r.section(rule)))
	}
	return html.Doctype(html.HTML(html.Lang("en"),
		html.Head(
			html.Meta(html.Charset("utf-8")),
			html.Meta(g.Attr("http-equiv", "Content-Security-Policy"), html.Content(contentPolicy)),
			html.Meta(html.Name("viewport"), html.Content("width=device-width, initial-scale=1")),
			html.TitleEl(g.Text(pageTitle)),
			html.StyleEl(g.Raw(pageStyles)),
		),
		html.Body(r.header(), html.Main(sections)),
	)).Render(w)
}

func sectionID(i int) string { return fmt.Sprint("rule-", i) }

func (r *Report) rulesOnPage() (rules []*Rule, leftOut string) {
	rules = r.matchedRules()
	if len(rules) <= maxSections {
		return rules, ""
	}
	slices.SortStableFunc(rules, func(a, b *Rule) int {
		return cmp.Or(cmp.Compare(b.Refused, a.Refused), cmp.Compare(b.Matched, a.Matched))
	})
	return rules[:maxSections], fmt.Sprintf("%s matched requests. This page shows the %d that refused most, "+
		"and among equals those that matched most. The text and the JSON have them all.", count(len(rules), "rule"), maxSections)
}

func (r *Report) header() g.Node {
	var firstSkipped g.Node
	if r.FirstSkipped != nil {
		firstSkipped = html.Pre(sentence(r.FirstSkipped.Text))
	}
	return html.Header(
		html.H1(g.Text(pageTitle)),
		html.P(html.Class("lead"), sentence(r.aboutLog()+" "), html.Strong(sentence(r.verdict()))),
		g.If(r.Skipped > 0, html.Div(html.Class("warning"), sentence(r.aboutSkipped()), firstSkipped)),
		g.Map(r.Warnings, warning),
	)
}

func (r *Report) overview(rules []*Rule, leftOut string) g.Node {
	summary, unmatched := r.summary(rules)
	if len(summary.Rows) == 0 {
		return nil
	}
	if r.Suggesting { // all rules then have the same timeline
		lead, file := r.example()
		return html.Section(html.H2(g.Text("Suggested limits")),
			pair(html.Div(summary.node(), note(lead), html.Pre(g.Text(file))), rules[0].Timeline.figure()))
	}
	linked := summary.nodeWith(func(row int, name g.Node) g.Node {
		if row < len(rules) {
			return html.A(html.Href("#"+sectionID(row)), name)
		}
		return g.Group{name, g.Text(" "), html.Small(g.Text("matched nothing"))}
	})
	return html.Section(html.H2(g.Text("Rules")), note(leftOut), linked, note(unmatched))
}

func (r *Report) section(rule *Rule) g.Node {
	top, warnings := r.topKeys(rule, len(rule.Top)).node(), g.Map(rule.Warnings, warning)
	if r.Suggesting {
		return g.Group{html.H2(phrase(rule.peaksTitle())), warnings, pair(r.peakFigure(rule), top)}
	}
	return g.Group{
		html.H2(g.El("bdi", phrase(rule.title())), g.Text(" "), html.Small(phrase(rule.settings()))),
		html.P(sentence(rule.outcome())),
		warnings,
		pair(rule.Timeline.figure(), r.peakFigure(rule)),
		top,
		pair(rule.otherLimits().node(), rule.otherAlgorithms().node()),
	}
}
