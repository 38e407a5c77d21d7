// Package importcmd is the import command: it translates an installation of aws-node-termination-handler.
package importcmd

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/internal/yamltree"
	"github.com/lastcall-dev/lastcall/pipelines"
)

type request struct {
	files []pipelines.File
	// template, if set, replaces the webhook's.
	template  *pipelines.File
	name, key string
	forChart  bool
}

type result struct {
	Mode   mode   `json:"mode"`
	Config string `json:"config"`
	// Values is set only if they were asked for.
	Values string `json:"values,omitempty"`
	Notes  []note `json:"notes"`
}

// Command returns the import command.
func Command(app *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import FILE...",
		Short: "Translate an installation of aws-node-termination-handler",
		Long: `Translate an installation of aws-node-termination-handler into a configuration
that behaves the same. The files are its Helm values, later ones overriding
earlier ones, or its manifest, with any ConfigMaps that it reads. The values may be in
a file of Flux, Argo CD, k3s, Kustomize, helmfile or kOps. - is standard input.

The configuration goes to standard output. What is left for you to do, what was
not carried over and what differs go to standard error. Secrets in the input
become references to variables, and are not printed.`,
		Example: `  helm get values aws-node-termination-handler -n kube-system | lastcall import - > lastcall.yaml
  lastcall import daemonset.yaml template-configmap.yaml > lastcall.yaml

  # Values for lastcall's own chart
  lastcall import old-values.yaml --helm > values.yaml`,
		Args: cobra.MinimumNArgs(1),
	}
	var r request
	output := cli.OutputFlag(cmd)
	cmd.Flags().BoolVar(&r.forChart, "helm", false, "print values for lastcall's Helm chart, not a configuration file")
	cmd.Flags().StringVar(&r.name, "name", "", "the DaemonSet, Deployment or release to import, if the input has several")
	cmd.Flags().StringVar(&r.key, "key", "", "where the handler's values are in a larger file, as in addons.terminationHandler")
	template := cmd.Flags().String("template", "", "a file with the webhook's template, if the input only points to it")
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		if *template != "" {
			paths = append(paths, *template)
		}
		for _, path := range paths {
			file, err := readFile(path, cmd.InOrStdin())
			if err != nil {
				return err
			}
			r.files = append(r.files, file)
		}
		if last := len(r.files) - 1; *template != "" {
			r.files, r.template = r.files[:last], &r.files[last]
		}
		imported, err := r.run(cmd.Context(), app)
		if err != nil {
			return err
		}
		if output.JSON() {
			return cli.WriteJSON(cmd.OutOrStdout(), imported)
		}
		return imported.print(cmd.OutOrStdout(), cmd.ErrOrStderr())
	}
	return cmd
}

func readFile(path string, stdin io.Reader) (file pipelines.File, err error) {
	if file.Name = path; path == "-" {
		file.Name = "standard input"
		file.Data, err = yamltree.Read(stdin)
	} else {
		file.Data, err = yamltree.ReadFile(path)
	}
	if err != nil {
		err = fmt.Errorf("reading %s: %w", file.Name, err)
	}
	return file, err
}

// run translates every installation in the input. Several must agree, as the chart's DaemonSets for Linux and Windows do.
func (r request) run(ctx context.Context, app *cli.App) (*result, error) {
	installations, err := read(r.files, r.name, r.key)
	if err != nil {
		return nil, err
	}
	var first *result
	for _, in := range installations {
		next, err := r.translate(ctx, app, in)
		switch {
		case err != nil:
			return nil, err
		case first == nil:
			first = next
		case next.Config != first.Config || next.Values != first.Values:
			return nil, fmt.Errorf("%s and %s are set up differently: import each with --name", installations[0].name, in.name)
		}
		for _, n := range next.Notes {
			if !slices.Contains(first.Notes, n) {
				first.Notes = append(first.Notes, n)
			}
		}
	}
	return first, nil
}

func (r request) translate(ctx context.Context, app *cli.App, in *installation) (*result, error) {
	if r.template != nil {
		in.settings[webhookTemplate] = given{name: "--template", at: yamltree.Position{File: r.template.Name}, value: yamltree.PlainText(r.template.Data)}
		in.notes = slices.DeleteFunc(in.notes, func(n note) bool { return n.Message == noTemplateFile })
	}
	t, err := translate(in, r.forChart)
	if err != nil {
		return nil, err
	}
	out := &result{Mode: in.mode()}
	if out.Config, err = encode(t.config); err == nil && r.forChart {
		out.Values, err = encode(t.values())
	}
	if err != nil {
		return nil, fmt.Errorf("writing the result: %w", err)
	}
	_, diagnostics := pipelines.Parse(ctx, []pipelines.File{{Name: "result", Data: []byte(out.Config)}}, pipelines.Options{
		Actions: app.Actions, Sources: app.Sources, Validating: true, LookupEnv: func(string) (string, bool) { return "", false },
	})
	for _, d := range diagnostics {
		if !d.Warning {
			return nil, fmt.Errorf("a setting cannot be carried over as it is: %s", d.Message)
		}
	}
	out.Notes = append([]note{}, in.notes...)
	return out, nil
}

func (r *result) print(stdout, stderr io.Writer) error {
	text := r.Config
	if r.Values != "" {
		text = r.Values
	}
	if _, err := io.WriteString(stdout, text); err != nil {
		return err
	}
	colours := humanize.ColoursFor(stderr)
	fmt.Fprintf(stderr, "Imported an installation in %s mode.\n", r.Mode)
	for _, section := range []struct {
		kind  noteKind
		title string
	}{{toDo, "Left for you to do"}, {notCarried, "Not carried over"}, {differs, "Worth knowing"}} {
		var lines []string
		for _, n := range r.Notes {
			if n.Kind == section.kind {
				lines = append(lines, fmt.Sprintf("  %s: %s\n", n.Setting, n.Message))
			}
		}
		if len(lines) > 0 {
			fmt.Fprintf(stderr, "\n%s\n%s", colours.Bold(section.title+":"), strings.Join(lines, ""))
		}
	}
	return nil
}
