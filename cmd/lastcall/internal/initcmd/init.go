// Package initcmd is the init command: it writes a starter configuration.
package initcmd

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/pipelines"
)

const schemaName = "lastcall.schema.json"

var (
	clouds  = []string{"aws", "gce", "azure"}
	roles   = []string{"agent", "controller"}
	aliases = map[string]string{"eks": "aws", "gke": "gce", "gcp": "gce", "aks": "azure"}
)

// Command returns the init command.
func Command(app *cli.App) *cobra.Command {
	var s starter
	cmd := &cobra.Command{
		Use:   "init [FILE] --cloud CLOUD",
		Short: "Write a starter configuration for a cloud",
		Long: `Write a commented configuration that has the default pipelines for a cloud, to
lastcall.yaml or FILE. Beside it go a test file, and the schema that gives an
editor completion. With - for FILE, only the configuration is printed.`,
		Example: `  lastcall init --cloud gce
  lastcall init config/controller.yaml --cloud aws --role controller --queue-url "$QUEUE_URL"`,
		Args:    cobra.MaximumNArgs(1),
		PreRunE: func(*cobra.Command, []string) error { return s.check() },
	}
	flags := cmd.Flags()
	flags.StringVar(&s.cloud, "cloud", "", "aws, gce or azure (required)")
	flags.StringVar(&s.role, "role", "agent", "agent, on every node, or controller, for the whole cluster")
	flags.StringVar(&s.queueURL, "queue-url", "", "the SQS queue of an AWS controller (default: a placeholder)")
	force := flags.Bool("force", false, "replace files that exist")
	cli.Complete(cmd, "cloud", clouds...)
	cli.Complete(cmd, "role", roles...)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name := append(args, "lastcall.yaml")[0]
		if info, err := os.Stat(name); err == nil && info.IsDir() || strings.HasSuffix(name, "/") {
			name = filepath.Join(name, "lastcall.yaml")
		}
		config, err := s.config(cmd.Context(), app)
		if err != nil {
			return err
		}
		if name == "-" {
			_, err := fmt.Fprint(cmd.OutOrStdout(), config)
			return err
		}
		test := strings.TrimSuffix(name, filepath.Ext(name)) + ".test.yaml"
		files := []pipelines.File{
			{Name: name, Data: []byte("# yaml-language-server: $schema=" + schemaName + "\n" + config)},
			{Name: test, Data: []byte(s.tests(filepath.Base(name)))},
			{Name: filepath.Join(filepath.Dir(name), schemaName), Data: pipelines.Schema(app.Actions, app.Sources)},
		}
		if err := write(files, *force); err != nil {
			return err
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "Wrote %s, %s and %s.\nAfter each edit:\n  lastcall validate %[1]s\n  lastcall test %[2]s\n", name, test, files[2].Name)
		return err
	}
	return cmd
}

func (s *starter) check() error {
	if s.cloud = strings.ToLower(s.cloud); aliases[s.cloud] != "" {
		s.cloud = aliases[s.cloud]
	}
	switch {
	case s.cloud == "":
		return errors.New("say which cloud: --cloud aws, gce or azure")
	case !slices.Contains(clouds, s.cloud):
		return fmt.Errorf("unknown cloud %q%s", s.cloud, humanize.Hint(s.cloud, clouds))
	case !slices.Contains(roles, s.role):
		return fmt.Errorf("unknown role %q%s", s.role, humanize.Hint(s.role, roles))
	case s.queueURL != "" && (s.cloud != "aws" || s.role != "controller"):
		return errors.New("--queue-url needs --cloud aws and --role controller")
	}
	return nil
}

// write writes all of the files, or none if one would be lost. A file that
// already has the same content is no obstacle, so two roles can share a schema.
func write(files []pipelines.File, force bool) error {
	for _, file := range files {
		if old, err := os.ReadFile(file.Name); err == nil && !force && (file.Name == files[0].Name || !slices.Equal(old, file.Data)) {
			return fmt.Errorf("%s exists already: name another file, or pass --force to replace it", file.Name)
		}
	}
	if err := os.MkdirAll(filepath.Dir(files[0].Name), 0o755); err != nil {
		return fmt.Errorf("making the folder: %w", err)
	}
	for _, file := range files {
		if err := os.WriteFile(file.Name, file.Data, 0o644); err != nil {
			return fmt.Errorf("writing the starter: %w", err)
		}
	}
	return nil
}
