package report

import (
	"slices"
	"time"

	g "maragu.dev/gomponents"

	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
)

const day = 24 * 60 * 60

// figure draws refusals below the line and on a scale of their own, so that a few show beside many allowed requests.
// It returns nil if there is nothing to draw.
func (t Timeline) figure() g.Node {
	if len(t.Allowed) == 0 || t.StepSeconds <= 0 {
		return nil
	}
	step := rulefile.FormatDuration(time.Duration(t.StepSeconds) * time.Second)
	f := figure{title: "Requests over time", caption: "Each bar is " + step + ". Times are in UTC.", plot: t.plot}
	if t.mostRefused() > 0 {
		f.legend = []string{"Allowed", "Refused"}
		f.caption += " Refused requests point down, on a scale of their own."
	}
	return f.node()
}

func (t Timeline) mostRefused() int { return slices.Max(append([]int{0}, t.Refused...)) }

func (t Timeline) plot(width int) plot {
	p := plot{x: t.timeAxis(width)}
	p.y.Max = 1
	p.y.mark(0, "0")
	side := func(name string, counts []int, reach float64) {
		top := roundUp(slices.Max(counts))
		heights := make([]float64, len(counts))
		for i, n := range counts {
			heights[i] = reach * float64(n) / float64(top)
		}
		p.layers = append(p.layers, bars(name, heights))
		p.y.mark(reach, short(float64(top)))
		if top%2 == 0 {
			p.y.mark(reach/2, short(float64(top/2)))
		}
	}
	side("allowed", t.Allowed, p.y.Max)
	if t.mostRefused() > 0 {
		p.y.Min = -0.6
		side("refused", t.Refused, p.y.Min)
	}
	return p
}

// roundUp returns a round number that is at least n and at least 1.
func roundUp(n int) int {
	for power := 1; ; power *= 10 {
		for _, tenths := range []int{10, 12, 16, 20, 30, 40, 60, 80} {
			if round := tenths * power / 10; round >= n {
				return round
			}
		}
	}
}

// timeAxis counts in steps, and has as many ticks at round times as there is room for.
func (t Timeline) timeAxis(width int) (a axis) {
	const labelWidth, minSteps = 70, 10 // one step alone would fill the chart, and not look like a bar
	steps := max(len(t.Allowed), minSteps)
	a.Max = float64(steps)
	from, span := t.From.Unix(), int64(steps)*t.StepSeconds
	least := span * labelWidth / int64(width)

	var every int64
	for _, every = range []int64{1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 2 * 3600, 3 * 3600, 6 * 3600, 12 * 3600, day} {
		if every > least {
			break
		}
	}
	for every <= least {
		every *= 2
	}
	for at := (from + every - 1) / every * every; at <= from+span; at += every {
		layout := "15:04"
		switch {
		case every > 31*day:
			layout = "Jan 2006"
		case every < 60:
			layout = time.TimeOnly
		case at%day == 0:
			layout = "Jan 2"
		}
		a.mark(float64(at-from)/float64(t.StepSeconds), time.Unix(at, 0).UTC().Format(layout))
	}
	return a
}
