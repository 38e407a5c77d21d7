package waterfall

import (
	"cmp"
	"strings"
	"time"

	"golang.org/x/text/width"
)

// Options say what the terminal can show.
type Options struct {
	// Width is in columns: 100 if zero, and never less than 40.
	Width int
	Color bool
}

const (
	durationColumn = 6
	dim            = "2"
)

var colors = map[Status]string{OK: "32", Skipped: dim, Blocked: "33", Failed: "31"}

// Text draws the spans for a terminal. No line is wider than the options say.
func Text(spans []Span, o Options) string {
	rows, total := Arrange(spans)
	if len(rows) == 0 {
		return ""
	}
	full := max(40, cmp.Or(o.Width, 100))
	names := 0
	for _, r := range rows {
		names = max(names, 2*r.Depth+columns(r.Name))
	}
	names = min(names, full*2/5)
	rest := full - names - durationColumn - 2
	bars := rest
	for _, r := range rows {
		// A longer remark gets a line of its own, so it takes no room from the bars.
		if n := columns(r.Remark()); n < rest/2 {
			bars = min(bars, rest-n-1)
		}
	}

	paint := func(code, text string) string {
		if !o.Color || text == "" {
			return text
		}
		return "\x1b[" + code + "m" + text + "\x1b[0m"
	}
	var out strings.Builder
	end := brief(total)
	out.WriteString(pad("", names+durationColumn+2) + paint(dim, "0"+strings.Repeat("─", max(0, bars-1-len(end)))+end) + "\n")
	for _, r := range rows {
		indent := pad("", min(2*r.Depth, names/2))
		took := brief(r.End - r.Start)
		from, to := cells(r, total, bars)
		out.WriteString(pad(indent+shorten(r.Name, names-len(indent)), names) + " " + pad("", durationColumn-len(took)) + took + " ")
		out.WriteString(pad("", from) + paint(colors[r.Status], strings.Repeat(glyph(r), to-from)))

		remark, color := r.Remark(), dim
		if r.Status != OK {
			color = colors[r.Status]
		}
		switch {
		case remark == "":
		case columns(remark) < rest-bars:
			out.WriteString(pad("", bars-to+1) + paint(color, remark))
		default:
			// What blocked a pod is the point of the picture, so it gets a line rather than be cut short.
			out.WriteString("\n" + indent + paint(color, "  └ "+shorten(remark, full-len(indent)-4)))
		}
		out.WriteString("\n")
	}
	return out.String()
}

// cells returns the columns that a bar covers, at least one.
func cells(r Row, total time.Duration, bars int) (from, to int) {
	column := func(d time.Duration) int { return int(float64(d)/float64(total)*float64(bars) + 0.5) }
	from = min(column(r.Start), bars-1)
	return from, max(from+1, column(r.End))
}

func glyph(r Row) string {
	switch {
	case r.Status == Skipped:
		return "·"
	case r.Crowd:
		return "≡"
	}
	return "■"
}

// columns is how wide a terminal shows the text.
func columns(text string) (n int) {
	for _, r := range text {
		n++
		if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
			n++
		}
	}
	return n
}

func pad(text string, n int) string { return text + strings.Repeat(" ", max(0, n-columns(text))) }

// shorten cuts out the middle, since pods differ at the end of their names.
func shorten(text string, n int) string {
	if columns(text) <= n {
		return text
	}
	runes := []rune(text)
	for keep := min(n-1, len(runes)-1); keep > 0; keep-- {
		if short := string(runes[:keep-keep/3]) + "…" + string(runes[len(runes)-keep/3:]); columns(short) <= n {
			return short
		}
	}
	return "…"
}
