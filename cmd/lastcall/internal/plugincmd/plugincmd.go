// Package plugincmd is the command "lastcall plugin", for the authors of plugins.
package plugincmd

import "github.com/spf13/cobra"

// Command returns "plugin" and its subcommands.
func Command() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plugin",
		Short: "Write and check plugins",
		Long:  "A plugin is a program that adds actions to lastcall. It can be written in any language that has gRPC.",
		Example: `  lastcall plugin new kafka
  lastcall plugin check ./kafka/kafka`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newCommand(), checkCommand())
	return cmd
}
