package main

import (
	"fmt"
	"html"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/internal/waterfall"
)

// Lengths in pixels. The font is monospaced, so text can be measured in columns.
const (
	columnWidth = 7.9
	rowHeight   = 22
	border      = 16
	barsWidth   = 380

	longestName, longestRemark = 44, 64
)

// The picture has its own dark ground, so that it reads the same on any page.
const (
	ground, grid, ink, faint = "#14181f", "#2c333d", "#dde3ea", "#8f9aa7"
)

var fills = map[waterfall.Status]string{waterfall.OK: "#4cb782", waterfall.Skipped: faint, waterfall.Blocked: "#e3b341", waterfall.Failed: "#f26d6d"}

// drawSVG draws the same rows as [waterfall.Text], as an image that needs no other file.
func drawSVG(spans []waterfall.Span) string {
	rows, total := waterfall.Arrange(spans)
	names, remarks := 0, 0
	for i := range rows {
		r := &rows[i]
		r.Name = fmt.Sprintf("%.*s", longestName, r.Name)
		names, remarks = max(names, 2*r.Depth+utf8.RuneCountInString(r.Name)), max(remarks, min(utf8.RuneCountInString(r.Remark()), longestRemark))
	}
	left := border + float64(names+6+3)*columnWidth
	wide, high := left+barsWidth+float64(remarks+2)*columnWidth+border, 2*border+(len(rows)+1)*rowHeight
	x := func(d time.Duration) float64 { return left + float64(d)/float64(total)*barsWidth }

	var out strings.Builder
	text := func(x float64, line int, anchor, fill, words string) {
		if words != "" {
			fmt.Fprintf(&out, `<text x="%.1f" y="%d" text-anchor="%s" fill="%s">%s</text>`+"\n", x, border+line*rowHeight+15, anchor, fill, html.EscapeString(words))
		}
	}
	fmt.Fprintf(&out, `<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" height="%d" viewBox="0 0 %.0[1]f %[2]d" role="img" font-family="ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace" font-size="13">`+"\n", wide, high)
	fmt.Fprintf(&out, "<title>A trace as a waterfall</title>\n"+`<rect width="100%%" height="100%%" rx="8" fill="%s"/>`+"\n", ground)
	for _, tick := range ticks(total) {
		fmt.Fprintf(&out, `<path d="M%.1f %dV%d" stroke="%s"/>`+"\n", x(tick), border+rowHeight, high-border, grid)
		text(x(tick), 0, "middle", faint, tick.String())
	}
	for i, r := range rows {
		line, remarkFill, opacity := i+1, faint, 1.0
		if r.Status != waterfall.OK {
			remarkFill = fills[r.Status]
		}
		if r.Crowd {
			opacity = 0.55
		}
		text(border+float64(2*r.Depth)*columnWidth, line, "start", ink, r.Name)
		text(left-1.5*columnWidth, line, "end", faint, humanize.Measured(r.End-r.Start))
		fmt.Fprintf(&out, `<rect x="%.1f" y="%d" width="%.1f" height="12" rx="2" fill="%s" opacity="%g"/>`+"\n",
			x(r.Start), border+line*rowHeight+5, max(2, x(r.End)-x(r.Start)), fills[r.Status], opacity)
		text(left+barsWidth+2*columnWidth, line, "start", remarkFill, fmt.Sprintf("%.*s", longestRemark, r.Remark()))
	}
	return out.String() + "</svg>\n"
}

// ticks returns at most six round times along the axis.
func ticks(total time.Duration) (at []time.Duration) {
	if total <= 0 {
		return nil
	}
	step := time.Millisecond
	for _, factor := range []float64{2, 2.5, 2, 2, 2.5, 2, 2, 2.5, 2, 2, 2.5, 2, 3, 2, 2, 2.5, 2, 3, 2} {
		if total/step > 5 {
			step = time.Duration(float64(step) * factor)
		}
	}
	for total/step > 5 {
		step *= 2
	}
	for tick := time.Duration(0); tick <= total; tick += step {
		at = append(at, tick)
	}
	return at
}
