// Package doctorcmd is the doctor command: it checks what a configuration needs, and says how to fix what is missing.
package doctorcmd

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/daemon"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/handlers"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/history"
	"github.com/lastcall-dev/lastcall/internal/deps"
)

type options struct {
	config handlers.Options
	// account is empty for the handler's own, or else the user's.
	account account
	lease   string
}

// Command returns the doctor command.
func Command(app *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check what the configuration needs, and say how to fix what is missing",
		Long: `Check what the configuration needs: Kubernetes permissions, each source, AWS
calls that only read, lifecycle hooks and their timeouts, plugins, the trace
collector, and that a dry-run eviction reaches the webhook. It changes nothing,
and each failure comes with its fix.

Without --config it checks the agent and the controller that are installed in
the cluster, or else the shipped defaults. A metadata service, the pod's own
cloud credentials and its plugins can be checked only in the pod, and the report
says how. The exit status is 1 if a check fails.`,
		Example: `  lastcall doctor

  # In the agent's pod, with its configuration, credentials and metadata service
  kubectl exec -n lastcall daemonset/lastcall-agent -- lastcall doctor

  # Before a change is installed
  lastcall doctor --config lastcall.yaml --service-account lastcall/lastcall-agent`,
		Args: cobra.NoArgs,
	}
	var o options
	config, cluster, output := handlers.Flags(cmd), cli.ClusterFlags(cmd), cli.OutputFlag(cmd)
	nodeName := cmd.Flags().String("node-name", "", "the Node that this command runs on, whose metadata service it then asks (default: $NODE_NAME)")
	strict := cmd.Flags().Bool("strict", false, "fail on warnings too")
	cmd.Flags().StringVar(&o.lease, "lease-name", "", "the controller's Lease (default: the installed one's, or lastcall)")
	cmd.Flags().Func("service-account", "check the permissions of this `namespace/name` (default: the installed handler's, or your own)", func(text string) error {
		namespace, name, _ := strings.Cut(text, "/")
		if o.account = (account{namespace, name}); namespace == "" || name == "" || strings.Contains(name, "/") {
			return errors.New("it must be NAMESPACE/NAME")
		}
		return nil
	})
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, namespace, err := cluster.Connect(handlers.ReadOnly)
		if err != nil {
			return err
		}
		o.config = *config
		prepared := handlers.Prepare(app, client, namespace, *nodeName)
		if !away(prepared.Deps) {
			daemon.ResolveServices(prepared.Deps)
		}
		r, err := examine(cmd.Context(), prepared, o)
		if err != nil {
			return err
		}
		r.Healthy = r.count(failed) == 0 && (!*strict || r.count(warned) == 0)
		return output.Report(cmd.OutOrStdout(), r, r.Healthy, func() { r.print(cmd.OutOrStdout()) })
	}
	return cmd
}

// away reports that this is not a handler's pod.
func away(d *deps.Deps) bool { return d.NodeName == "" && d.PodName == "" }

func examine(ctx context.Context, app *cli.App, o options) (*report, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	nodes, unlisted := handlers.ReadNodes(ctx, app.Deps.Nodes)
	if unlisted != nil && !apierrors.IsForbidden(unlisted) {
		return nil, fmt.Errorf("%w\nCheck that the API server is in reach, and that --kubeconfig and --context name the right cluster", unlisted)
	}
	if own := app.Deps.Nodes.Get(app.Deps.NodeName); own != nil {
		// It goes first, to tell the cloud and to stand for the others.
		for i := range nodes {
			if nodes[i].Name == own.Name {
				nodes[0], nodes[i] = nodes[i], nodes[0]
			}
		}
	}
	o.config.SeveralControllers = true
	found, done, err := handlers.Find(ctx, app, o.config, nodes)
	if err != nil {
		return nil, err
	}
	defer done()

	cluster := clusterSection(nodes, unlisted, app.Deps.NodeName, found)
	cluster.overlaps(found, nodes)
	cluster.history(history.Check(ctx, app.Deps.Kube))
	r := &report{Sections: []*section{cluster}}
	for _, h := range found {
		e := newExam(app, h, o, nodes)
		e.run(ctx)
		r.Sections = append(r.Sections, e.section)
	}
	if ctx.Err() != nil {
		return nil, errors.New("interrupted")
	}
	return r, nil
}
