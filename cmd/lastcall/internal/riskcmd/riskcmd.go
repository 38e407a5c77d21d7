// Package riskcmd is the risk command: which workloads the loss of a node would hurt.
package riskcmd

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/handlers"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/risk"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/sample"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/drain/sim"
	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/internal/kube"
)

// gcPercent trades memory for time, since each forecast leaves garbage and each collection goes through the whole cluster.
const gcPercent = 120

// Command returns the risk command.
func Command(app *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "risk",
		Short: "Show which workloads the loss of a node would hurt, and how to make them safe",
		Long: `Show what the loss of any one of its nodes would do to each workload, why, and
the smallest change that makes it safe. A workload is down if it or one of its
Services is left with no ready pod, work-lost if nothing resumes its work, forced
if it is stopped past a budget or an annotation, cut-short if it gets less time
than it wants, and drops-requests if it is signalled while traffic is routed to it.

It reads the live cluster and changes nothing. Without --config it uses the
configuration that is installed, or else the shipped defaults. The exit status is
1 if a workload is at risk, or if no node would be drained.`,
		Example: `  lastcall risk -l karpenter.sh/capacity-type=spot

  # One team's workloads, on a shorter notice
  lastcall risk -n shop --deadline 30s -o json`,
		Args: cobra.NoArgs,
	}
	request := sample.FlagsFor(cmd, engine.SpotInterruption, "the type of event, if not spot-interruption")
	config, cluster, output := handlers.FlagsWith(cmd, "installed-in", ""), cli.ClusterFlags(cmd), cli.OutputFlag(cmd)
	only := cmd.Flags().StringP("namespace", "n", "", "report only the workloads of this namespace")
	selector := labels.Everything()
	cmd.Flags().FuncP("selector", "l", "only the nodes that match this label `selector` may be lost", func(text string) (err error) {
		selector, err = labels.Parse(text)
		return err
	})
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if os.Getenv("GOGC") == "" {
			debug.SetGCPercent(gcPercent)
		}
		client, namespace, err := cluster.Connect(handlers.ReadOnly, kube.ForLargeLists)
		if err != nil {
			return err
		}
		ctx, stop := context.WithCancel(cmd.Context())
		defer stop()
		app := handlers.Prepare(app, client, namespace, "")
		forecast := handlers.ClusterForecast(ctx, client, sim.OutcomeOnly)
		// The pods take longest, so they are read beside the Nodes. The error comes again when they are needed.
		go func() { _, _ = forecast.Read(ctx) }()
		nodes, err := handlers.ReadNodes(ctx, app.Deps.Nodes)
		if err == nil {
			nodes, err = handlers.Select(nodes, selector)
		}
		if err != nil {
			return err
		}
		report, err := assess(ctx, app, *config, *request, forecast, nodes)
		if err != nil {
			return err
		}
		report.Workloads = slices.DeleteFunc(report.Workloads, func(w *risk.Workload) bool { return *only != "" && w.Namespace != *only })
		safe := report.Nodes > 0 && (len(report.Workloads) == 0 || report.Workloads[0].Verdict == risk.Safe)
		return output.Report(cmd.OutOrStdout(), report, safe, func() { printReport(cmd.OutOrStdout(), report) })
	}
	return cmd
}

func assess(ctx context.Context, app *cli.App, config handlers.Options, request sample.Request, forecast sim.Forecast, nodes []*corev1.Node) (*risk.Report, error) {
	found, done, err := handlers.Find(ctx, app, config, nodes)
	if err != nil {
		return nil, err
	}
	defer done()
	return risk.Assess(ctx, app, found, request, forecast, nodes)
}

func printReport(out io.Writer, r *risk.Report) {
	c, counts := humanize.ColoursFor(out), map[risk.Verdict]int{}
	fmt.Fprintf(out, "%s on any one of %s, with %s\n", r.Event, humanize.Count(r.Nodes, "node"), humanize.Plain(r.Configuration))
	for _, w := range r.Workloads {
		if counts[w.Verdict]++; w.Verdict != risk.Safe {
			fmt.Fprintf(out, "\n%s in %s\n", c.Bold(humanize.Plain(w.String())), w.Namespace)
		}
		for _, f := range w.Findings {
			fmt.Fprintf(out, "  %s: %s (%s).\n  %s\n", c.Bad(string(f.Verdict)), humanize.Plain(f.Why), humanize.Some(f.Nodes, 2), f.Advice)
			for _, command := range f.Commands {
				fmt.Fprintln(out, "   ", humanize.Plain(command))
			}
		}
	}
	fmt.Fprintln(out)
	for _, why := range slices.Sorted(maps.Keys(r.Unhandled)) {
		fmt.Fprintf(out, "%s %s: %s.\n", c.Warn("Not judged:"), humanize.Some(r.Unhandled[why], 3), humanize.Plain(why))
	}
	var totals []string
	for _, v := range risk.Verdicts {
		if counts[v] > 0 || v == risk.Safe {
			totals = append(totals, fmt.Sprintf("%d %s", counts[v], v))
		}
	}
	fmt.Fprintf(out, "%s: %s\n", humanize.Count(len(r.Workloads), "workload"), strings.Join(totals, ", "))
}
