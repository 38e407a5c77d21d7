package historycmd

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/runview"
	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// An agent can write any text into a Termination.
func cell[S ~string](text S) string { return cmp.Or(humanize.Plain(string(text)), "-") }

func printTable(out io.Writer, rows []row, now time.Time) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tAGE\tNODE\tEVENT\tTYPE\tZONE\tOUTCOME\tTOOK\tPODS\tHURT\tWENT DOWN")
	for _, r := range rows {
		outcome := cell(r.Outcome)
		// Not all harm is a pod's or a Service's.
		if r.Harm != "" {
			outcome += ", with harm"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%d\t%d\t%s\n", r.Name, humanize.Duration(max(now.Sub(r.Started), 0)), cell(r.Node), cell(r.Title()),
			cell(r.InstanceType), cell(r.Zone), outcome, cell(r.Took), r.PodCount, r.HurtCount, cell(humanize.Some(r.WentDown, 3)))
	}
	_ = table.Flush() // like every other line, it is lost if the output is closed
}

func printSums(out io.Writer, by string, groups []group) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "%s\tRUNS\tFAILED\tPODS\tHURT\tLONGEST STOP\n", strings.ToUpper(by))
	for _, g := range groups {
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%gs\n", cell(g.Name), g.Runs, g.Failed, g.Pods, g.Hurt, g.LongestStopSeconds)
	}
	_ = table.Flush() // like every other line, it is lost if the output is closed
}

func (r row) print(out io.Writer) {
	c := humanize.ColoursFor(out)
	fmt.Fprintf(out, "%s on %s: %s\n", c.Bold(cell(r.Title())), cell(r.Node), runview.Paint(c, r.Outcome, cell(r.Outcome)))
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, field := range [][2]string{
		{"Detail", r.Detail}, {"Started", r.Started.Format(time.RFC3339)}, {"Machine", strings.Join(strings.Fields(r.InstanceID+" "+r.InstanceType+" "+r.Zone), ", ")},
		{"Pipeline", fmt.Sprintf("%s, run by the %s", r.Pipeline, r.Owner)}, {"Trace", r.TraceID}, {"Went down", strings.Join(r.WentDown, ", ")},
	} {
		if field[1] != "" {
			fmt.Fprintf(table, "  %s\t%s\n", field[0], humanize.Plain(field[1]))
		}
	}
	for _, harm := range r.Harm.List() {
		fmt.Fprintf(table, "  Harm\t%s\n", cell(harm))
	}
	for _, pod := range r.Pods {
		fmt.Fprintf(table, "  Pod %s\t%s\n", cell(pod.Namespace+"/"+pod.Name), pod.Line(c))
	}
	_ = table.Flush() // like every other line, it is lost if the output is closed
	if missing := r.PodCount - len(r.Pods); missing > 0 {
		fmt.Fprintf(out, "  The Termination has no room for %s.\n", humanize.Count(missing, "more pod"))
	}
	if r.Finished.IsZero() {
		// It may have died with its machine long ago.
		for _, step := range r.Steps {
			r.Finished = timeutil.Later(r.Finished, timeutil.Later(step.Started, step.Finished))
		}
	}
	r.Finished = timeutil.Later(r.Finished, r.Started)
	fmt.Fprintf(out, "\n%s\n", r.Waterfall(out, r.Started))
}
