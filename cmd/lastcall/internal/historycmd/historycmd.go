// Package historycmd is the history command: what past runs did.
package historycmd

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/history"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/sample"
)

// row is a Termination as it is reported.
type row struct {
	Name string `json:"name"`
	history.Spec
}

// Command returns the history command.
func Command() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history [NAME]",
		Short: "Show what past runs did, after their nodes have gone",
		Long: `Show the cluster's Terminations, the newest first: one for each run, with its
machine, its outcome and each pod's fate. A pod is hurt if it felt any harm or
was left on the node. With a name, or a trace id, it draws that run's waterfall.`,
		Example: `  lastcall history --since 12h

  # Which types are interrupted most, and who was hurt
  lastcall history --event spot-interruption --by instance-type
  lastcall history --by workload

  lastcall history 20260301-031502-9f3a61c0`,
		Args: cobra.MaximumNArgs(1),
	}
	cluster, output, chosen := cli.ClusterFlags(cmd), cli.OutputFlag(cmd), filterFlags(cmd)
	var by string
	sample.Choice(cmd, &by, "by", "add the runs up by this", "instance-type", "zone", "workload", "node", "event", "outcome", "day")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 1 && by != "" {
			return cli.Usagef("--by adds up many runs, so name none")
		}
		client, _, err := cluster.Connect()
		if err != nil {
			return err
		}
		out, rows := cmd.OutOrStdout(), []row{}
		err = history.Each(cmd.Context(), client, func(t *history.Termination) {
			if (len(args) == 0 || args[0] == t.Metadata.Name || args[0] == t.Spec.TraceID) && chosen.keep(&t.Spec) {
				rows = append(rows, row{t.Metadata.Name, t.Spec})
			}
		})
		slices.Reverse(rows)
		switch {
		case err != nil:
			return err
		case len(args) == 1 && len(rows) == 0:
			return fmt.Errorf("no termination has the name or the trace id %q", args[0])
		case len(args) == 1:
			return output.Report(out, rows[0], true, func() { rows[0].print(out) })
		case by != "":
			sums := sum(rows, by)
			return output.Report(out, struct {
				By     string  `json:"by"`
				Groups []group `json:"groups"`
			}{by, sums}, true, func() { printOrNone(out, len(sums), func() { printSums(out, by, sums) }) })
		}
		return output.Report(out, struct {
			Terminations []row `json:"terminations"`
		}{rows}, true, func() { printOrNone(out, len(rows), func() { printTable(out, rows, time.Now()) }) })
	}
	return cmd
}

func printOrNone(out io.Writer, count int, printAll func()) {
	if count == 0 {
		fmt.Fprintln(out, "The history has no such runs.")
		return
	}
	printAll()
}
