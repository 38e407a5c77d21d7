package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/chart"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/pipelines"
)

type validation struct {
	Valid       bool                  `json:"valid"`
	Errors      int                   `json:"errors"`
	Warnings    int                   `json:"warnings"`
	Diagnostics pipelines.Diagnostics `json:"diagnostics"`
}

func (a *App) validateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "validate PATH...",
		Short: "Check a configuration, and report every fault with its place",
		Long: `Check a configuration with the loader that run uses, and report every fault as
file:line:column. The paths are files or folders, and make up one configuration.

It needs no cluster and no secrets: an unset variable or a missing file is a
warning. It starts the plugins that the configuration declares, to check their
steps, unless you pass --no-plugins. The exit status is 1 if there are errors.

The files may also be values for the Helm chart. It then checks the configuration
of each role that they install, and starts no plugins. It also refuses what the
chart's schema and its templates would, so give it all the values that Helm gets.`,
		Example: `  lastcall validate lastcall.yaml
  lastcall validate values.yaml prod-values.yaml
  lastcall validate config/ --strict -o json`,
		Args: cobra.MinimumNArgs(1),
	}
	output := OutputFlag(cmd)
	strict := cmd.Flags().Bool("strict", false, "fail on warnings too")
	load := a.NoPluginsFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		report, roles, load := validation{Diagnostics: pipelines.Diagnostics{}}, pipelines.ChartRoles(paths), load
		if roles == nil {
			roles = []engine.Role{""}
		} else {
			load = a.Read
		}
		var summary []string
		for _, role := range roles {
			config := load(cmd.Context(), paths, pipelines.Options{Validating: true, Chart: role})
			config.Close()
			// The roles share step groups.
			report.Diagnostics = append(report.Diagnostics, slices.DeleteFunc(config.Diagnostics, func(d pipelines.Diagnostic) bool { return slices.Contains(report.Diagnostics, d) })...)
			if config.Config != nil {
				summary = append(summary, fmt.Sprintf("%s, %s", config.Role, humanize.Count(len(config.Pipelines), "pipeline")))
			}
		}
		if values := pipelines.ChartValues(paths); values != nil {
			report.Diagnostics = chart.Check(values, report.Diagnostics)
		}
		for _, diagnostic := range report.Diagnostics {
			if diagnostic.Warning {
				report.Warnings++
			} else {
				report.Errors++
			}
		}
		report.Valid = report.Errors == 0 && (report.Warnings == 0 || !*strict)
		return output.Report(cmd.OutOrStdout(), report, report.Valid, func() { report.print(cmd, strings.Join(summary, "; ")) })
	}
	return cmd
}

func (v validation) print(cmd *cobra.Command, summary string) {
	out := cmd.OutOrStdout()
	colours := humanize.ColoursFor(out)
	for _, diagnostic := range v.Diagnostics {
		paint := colours.Bad
		if diagnostic.Warning {
			paint = colours.Warn
		}
		fmt.Fprintln(out, paint(diagnostic.String()))
	}
	if !v.Valid {
		fmt.Fprintf(out, "%s: %s, %s\n", colours.Bad("invalid"), humanize.Count(v.Errors, "error"), humanize.Count(v.Warnings, "warning"))
		return
	}
	fmt.Fprintf(out, "%s: %s, %s\n", colours.Good("valid"), summary, humanize.Count(v.Warnings, "warning"))
}
