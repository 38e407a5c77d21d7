package doctorcmd

import (
	"fmt"
	"io"
	"strings"

	"github.com/lastcall-dev/lastcall/internal/humanize"
)

type status string

const (
	passed  status = "ok"
	warned  status = "warn"
	failed  status = "fail"
	skipped status = "skip"
)

type report struct {
	Healthy  bool       `json:"healthy"`
	Sections []*section `json:"sections"`
}

// section is the checks of the cluster, or of one handler.
type section struct {
	Name          string  `json:"name"`
	Configuration string  `json:"configuration,omitempty"`
	Checks        []check `json:"checks"`
}

type check struct {
	Name   string `json:"name"`
	Status status `json:"status"`
	Detail string `json:"detail"`
	// Fix says what to do about a fault, or how to make a check that was skipped.
	Fix string `json:"fix,omitempty"`
}

func (s *section) add(st status, name, detail, fix string) {
	s.Checks = append(s.Checks, check{name, st, detail, fix})
}

func (r *report) count(st status) (n int) {
	for _, s := range r.Sections {
		for _, c := range s.Checks {
			if c.Status == st {
				n++
			}
		}
	}
	return n
}

func (r *report) print(out io.Writer) {
	c := humanize.ColoursFor(out)
	paint := map[status]func(string) string{passed: c.Good, warned: c.Warn, failed: c.Bad, skipped: c.Dim}
	indent := func(text string) string {
		lines := strings.Split(text, "\n")
		for i := range lines {
			lines[i] = humanize.Plain(lines[i])
		}
		return strings.Join(lines, "\n             ")
	}
	for _, s := range r.Sections {
		fmt.Fprintln(out, strings.TrimSuffix(c.Bold(s.Name)+", with "+humanize.Plain(s.Configuration), ", with "))
		for _, check := range s.Checks {
			fmt.Fprintf(out, "  %s  %s: %s\n", paint[check.Status](fmt.Sprintf("%-4s", check.Status)), humanize.Plain(check.Name), indent(check.Detail))
			if label := "fix:"; check.Fix != "" {
				if check.Status == skipped {
					label = "how:"
				}
				fmt.Fprintf(out, "        %s %s\n", c.Bold(label), indent(check.Fix))
			}
		}
		fmt.Fprintln(out)
	}
	fmt.Fprintf(out, "%d passed, %d failed, %s, %d skipped\n", r.count(passed), r.count(failed), humanize.Count(r.count(warned), "warning"), r.count(skipped))
}
