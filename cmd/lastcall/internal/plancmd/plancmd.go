// Package plancmd is the plan command: what would happen if a node got a notice now.
package plancmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/handlers"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/sample"
	"github.com/lastcall-dev/lastcall/internal/humanize"
)

type options struct {
	config  handlers.Options
	request sample.Request
	// node is empty for all that the selector matches.
	node     string
	selector labels.Selector
	output   cli.Output
}

// Command returns the plan command.
func Command(app *cli.App) *cobra.Command {
	o := options{selector: labels.Everything()}
	cmd := &cobra.Command{
		Use:   "plan (NODE | --all) --event TYPE",
		Short: "Show what would happen if a node got a notice now",
		Long: `Show what would happen if a node got a notice now: the pipeline, each step with
its settings, the waves of pods, what blocks them, and whether it all fits the
deadline. That is the worst case; where the history has seen the node's workloads
stop, it also gives the time to expect. It reads the live cluster and changes nothing.

Without --config it uses the configuration that is installed in the cluster, or
else the shipped defaults. The exit status is 0 only if the plan fits.

The verdict is one of these:

  fits        no pod is blocked or has its grace period cut, and the steps end in time
  at-risk     one of those does not hold
  unknown     a step could not be planned, or a hook's deadline could not be looked up
  unhandled   no pipeline matches, nothing would hear of the event, or the handler
              is a dry run

With --all the exit status is 0 if some nodes fit and the rest are unhandled. In
JSON, waitsFor is limit or pause if the run would wait for one of those now.`,
		Example: `  lastcall plan ip-10-0-3-17 --event spot-interruption

  # Try a change before installing it, with a shorter notice
  lastcall plan ip-10-0-3-17 --event spot-interruption --deadline 30s --config lastcall.yaml

  # Rank the spot nodes by risk
  lastcall plan --all -l karpenter.sh/capacity-type=spot --event spot-interruption`,
	}
	request, config, cluster, output := sample.Flags(cmd), handlers.Flags(cmd), cli.ClusterFlags(cmd), cli.OutputFlag(cmd)
	all := cmd.Flags().Bool("all", false, "rank the cluster's nodes by risk")
	cmd.Flags().FuncP("selector", "l", "with --all, only the nodes that match this label `selector`", func(text string) (err error) {
		o.selector, err = labels.Parse(text)
		return err
	})
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case *all && len(args) > 0, !*all && (len(args) != 1 || args[0] == ""):
			return errors.New("name one node, or pass --all")
		case !*all && cmd.Flags().Changed("selector"):
			return errors.New("--selector needs --all")
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		client, namespace, err := cluster.Connect(handlers.ReadOnly)
		if err != nil {
			return err
		}
		if o.config, o.request, o.output = *config, *request, *output; !*all {
			o.node = args[0]
		}
		return run(cmd.Context(), handlers.Prepare(app, client, namespace, ""), o, cmd.OutOrStdout())
	}
	return cmd
}

func run(ctx context.Context, app *cli.App, o options, out io.Writer) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	nodes, err := handlers.ReadNodes(ctx, app.Deps.Nodes)
	if err == nil {
		nodes, err = o.choose(nodes)
	}
	if err != nil {
		return err
	}
	found, done, err := handlers.Find(ctx, app, o.config, nodes)
	if err != nil {
		return err
	}
	defer done()
	p, err := newPlanner(app, found, o.request)
	if err != nil {
		return err
	}
	p.readLimits(ctx, o.config.Namespace)

	var result interface {
		print(io.Writer)
		passes() bool
	}
	if o.node == "" {
		result = p.rank(ctx, nodes)
	} else {
		result = p.plan(ctx, nodes[0], handlers.NodeForecast(app.Deps.Kube, o.node))
	}
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	return o.output.Report(out, result, result.passes(), func() { result.print(out) })
}

func (o options) choose(nodes []*corev1.Node) ([]*corev1.Node, error) {
	var names []string
	for _, node := range nodes {
		names = append(names, node.Name)
	}
	if o.node != "" {
		if i := slices.Index(names, o.node); i >= 0 {
			return nodes[i : i+1], nil
		}
		return nil, fmt.Errorf("there is no node %s%s", o.node, humanize.Hint(o.node, names))
	}
	return handlers.Select(nodes, o.selector)
}
