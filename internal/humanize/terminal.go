package humanize

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode"

	"golang.org/x/term"
)

// Plain keeps text that others wrote from steering a terminal or breaking a line.
func Plain(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case !unicode.IsPrint(r):
			return -1
		}
		return r
	}, strings.ToValidUTF8(text, "?"))
}

// Duration gives the two largest units, as in "1m30s", "2h" or "13d4h".
func Duration(d time.Duration) string {
	const day = 24 * time.Hour
	pair := func(large time.Duration, largeUnit string, small time.Duration, smallUnit string) string {
		d := d.Round(small)
		text := fmt.Sprintf("%d%s", d/large, largeUnit)
		if rest := d % large / small; rest > 0 {
			text += fmt.Sprintf("%d%s", rest, smallUnit)
		}
		return text
	}
	switch {
	case d >= 2*day:
		return pair(day, "d", time.Hour, "h")
	case d >= time.Hour:
		return pair(time.Hour, "h", time.Minute, "m")
	case d >= time.Minute:
		return pair(time.Minute, "m", time.Second, "s")
	}
	return d.Round(time.Second).String()
}

// Measured is [Duration] with the fractions that matter in a short one.
func Measured(d time.Duration) string {
	switch {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	}
	return Duration(d)
}

// IsTerminal reports whether a command's input or output is a person's terminal.
func IsTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Colours paints text if it is true.
type Colours bool

// ColoursFor turns colour on for a terminal, unless NO_COLOR says otherwise.
func ColoursFor(w io.Writer) Colours {
	return Colours(IsTerminal(w) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb")
}

func (c Colours) Good(text string) string { return c.paint(32, text) }
func (c Colours) Warn(text string) string { return c.paint(33, text) }
func (c Colours) Bad(text string) string  { return c.paint(31, text) }
func (c Colours) Bold(text string) string { return c.paint(1, text) }
func (c Colours) Dim(text string) string  { return c.paint(2, text) }

func (c Colours) paint(code int, text string) string {
	if !c {
		return text
	}
	return fmt.Sprintf("\x1b[%dm%s\x1b[0m", code, text)
}
