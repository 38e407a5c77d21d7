package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/lastcall-dev/lastcall/internal/kube"

	"github.com/spf13/cobra"
)

// ErrReported makes the program exit with status 1 and no further words.
var ErrReported = errors.New("the command has reported its failure")

// usageError is a mistake in the command line that shows only once the command has begun.
type usageError struct{ error }

// Usagef returns an error that ends the command as a mistake in its command line.
func Usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Root returns the program's command, with those of this package under it.
func (a *App) Root() *cobra.Command {
	root := &cobra.Command{
		Use:   "lastcall",
		Short: "Get work off a Kubernetes node before the cloud takes the machine away",
		Long: `lastcall turns a cloud's warning into a run of a YAML pipeline that gets work
off the Kubernetes node in time, and leaves one OpenTelemetry trace of it.

Exit status: 0 on success, 1 if the command failed or found faults, 2 for a
mistake in the command line.`,
		Version:       a.Version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(a.validateCommand(), a.schemaCommand(), a.actionsCommand(), a.versionCommand())
	return root
}

// Execute runs a command line, and returns the exit status.
func Execute(ctx context.Context, root *cobra.Command) int {
	// An error before a command's own code begins is about how it was called.
	began := false
	var mark func(*cobra.Command)
	mark = func(cmd *cobra.Command) {
		if run := cmd.RunE; run != nil {
			cmd.RunE = func(cmd *cobra.Command, args []string) error {
				began = true
				return run(cmd, args)
			}
		}
		for _, child := range cmd.Commands() {
			mark(child)
		}
	}
	mark(root)

	cmd, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, ErrReported):
		return 1
	case began && !errors.As(err, new(usageError)):
		fmt.Fprintln(root.ErrOrStderr(), "lastcall:", err)
		return 1
	}
	fmt.Fprintf(root.ErrOrStderr(), "lastcall: %v\nSee '%s --help'.\n", err, cmd.CommandPath())
	return 2
}

// ConfigFlag adds the repeatable --config.
func ConfigFlag(cmd *cobra.Command) *[]string {
	return cmd.Flags().StringArrayP("config", "c", nil, "a configuration file or folder; repeat it for more")
}

// Cluster is the flags that choose a cluster.
type Cluster struct{ kubeconfig, context string }

// ClusterFlags adds --kubeconfig and --context.
func ClusterFlags(cmd *cobra.Command) *Cluster {
	c := &Cluster{}
	cmd.Flags().StringVar(&c.kubeconfig, "kubeconfig", "", "the kubeconfig file (default: $KUBECONFIG, ~/.kube/config, or the pod's service account)")
	cmd.Flags().StringVar(&c.context, "context", "", "the kubeconfig's context (default: its current one)")
	return c
}

// Connect makes the client, and returns the namespace that its credentials name.
func (c *Cluster) Connect(options ...kube.Option) (*kube.Client, string, error) {
	return kube.Connect(c.kubeconfig, c.context, options...)
}
