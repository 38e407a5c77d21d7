// Package testcmd is the test command: it runs YAML cases through the real engine, with stubs for the actions.
package testcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/yamltree"
	"github.com/lastcall-dev/lastcall/pipelines"
)

// testName matches the names that the loader leaves out of a folder.
var testName = regexp.MustCompile(`(?i)[._]test(\.ya?ml)$`)

type tester struct {
	report
	config *[]string
	only   string
	// read starts no plugins.
	load, read cli.LoadFunc
	builtin    []*engine.SourceType
}

// Command returns the test command.
func Command(app *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "test FILE...",
		Short: "Run unit tests of your pipelines, with no cluster",
		Long: `Run unit tests of your pipelines. A case gives an event, a node and what some
steps return, and expects the pipeline, its steps and their settings.

Cases run in the real engine on a virtual clock, and no action is carried out.
A folder stands for the *.test.yaml files in and under it. NAME.test.yaml tests
NAME.yaml, unless its config key or --config says otherwise. The exit status is
1 if a case fails or a file has faults.

A test file has these keys:

  config   the configuration's files or folders, from the test file's folder
  role     agent or controller, where the configuration is values for the chart
  env      values for ${NAME}, ahead of the real environment
  tests    the cases

A case has these:

  name            shown in the report
  event           a type, or type with any of effect, deadline, attributes, id,
                  source, provider, instanceID, region, zone, group, description
                  and drill. deadline is the length of the notice, or 0s for none.
                  The keys left out get what the event's source usually sends
  node            a name, or any of name, labels, annotations, conditions, ready,
                  unschedulable, providerID and age (default: a Ready node-1)
  noNode          true for an instance that has no Node
  pods            the pods for steps under eachPod. Each is a name, or name with
                  any of namespace, ip, labels, annotations, priorityClass,
                  owner (kind and name) and deadline
  now             when the event arrives (default: 2030-01-01T12:00:00Z)
  withdrawAfter   how long until the provider takes the event back
  stubs           what steps do, by step name
  expect          what must happen

A step with no stub succeeds at once, with empty outputs. A stub has these keys:

  outputs    what the step returns. A drain's harm also goes into run.harm
  error      the step fails with this message, and is not tried again
  failures   this many attempts fail first
  takes      how long each attempt takes

Under expect:

  pipeline      the pipeline's name, or none
  startsAfter   how long the run waits before its first step
  startsAt      the time of its first step
  steps         every step that runs, in order, finally included. Each is a name,
                or name with any of outcome, attempts and with. Under with, only
                the keys that you write are compared, and null means unset
  pods          for each pod, by NAME or NAMESPACE/NAME, the steps that run for it
  outcome       the run's (default: success)
  held          whether the run is held`,
		Example: `  lastcall test lastcall.test.yaml
  lastcall test tests/ --config config/ -o json

  # Show each step's rendered settings
  lastcall test lastcall.test.yaml --run spot -v`,
		Args: cobra.MinimumNArgs(1),
	}
	t := &tester{builtin: app.Sources, config: cli.ConfigFlag(cmd), report: report{Errors: []string{}, Tests: []caseReport{}}}
	output := cli.OutputFlag(cmd)
	verbose := cmd.Flags().BoolP("verbose", "v", false, "show the steps of each case, with their settings")
	cmd.Flags().StringVar(&t.only, "run", "", "run only the cases whose names contain this text")
	t.load, t.read = app.NoPluginsFlag(cmd), app.Read
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		for _, path := range paths {
			t.fail(t.testPath(cmd.Context(), path))
		}
		if len(t.Tests)+len(t.Errors) == 0 {
			return fmt.Errorf("no case has %q in its name", t.only)
		}
		return output.Report(cmd.OutOrStdout(), t.report, t.Failed+len(t.Errors) == 0, func() { t.print(cmd.OutOrStdout(), *verbose) })
	}
	return cmd
}

func (t *tester) fail(err error) {
	if err != nil {
		t.Errors = append(t.Errors, strings.Split(err.Error(), "\n")...)
	}
}

func (t *tester) testPath(ctx context.Context, path string) error {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return t.testFile(ctx, path)
	}
	found := false
	err := fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
			return err
		case strings.HasPrefix(entry.Name(), ".") && entry.IsDir():
			return fs.SkipDir
		case !strings.HasPrefix(entry.Name(), ".") && !entry.IsDir() && testName.MatchString(name):
			found = true
			t.fail(t.testFile(ctx, filepath.Join(path, name)))
		}
		return ctx.Err()
	})
	if err == nil && !found {
		err = errors.New("the folder has no *.test.yaml file")
	}
	if err != nil {
		return fmt.Errorf("%s: error: %w", path, err)
	}
	return nil
}

func (t *tester) testFile(ctx context.Context, name string) error {
	data, err := yamltree.ReadFile(name)
	if err != nil {
		return fmt.Errorf("%s: error: cannot read the test file: %w", name, err)
	}
	suites, err := parse(name, data)
	if err != nil {
		return err
	}
	for _, s := range suites {
		if len(s.Tests) > 0 {
			t.fail(t.testSuite(ctx, name, s))
		}
	}
	return nil
}

func (t *tester) testSuite(ctx context.Context, name string, s suite) error {
	paths := *t.config
	if len(paths) == 0 {
		if paths = s.configPaths(name); paths == nil {
			return fmt.Errorf("%s: error: say which configuration to test, with the config key or --config", name)
		}
	}
	load, role := t.load, engine.Role(s.Role)
	switch roles := pipelines.ChartRoles(paths); {
	case roles == nil && role != "":
		return fmt.Errorf("%s: error: role is only for a configuration that is values of the chart", s.at("role"))
	case roles == nil:
	case role == "", slices.Contains(roles, role):
		load, role = t.read, cmp.Or(role, roles[0])
	default:
		return fmt.Errorf("%s: error: set role to one of %s, which these values install", s.at("role"), roles)
	}
	loaded := load(ctx, paths, pipelines.Options{Validating: true, LookupEnv: s.lookupEnv, Chart: role})
	defer loaded.Close()
	if loaded.Config == nil {
		return loaded.Diagnostics.Err()
	}
	var faults yamltree.Faults
	var types []string
	for _, known := range loaded.AllEventTypes() {
		types = append(types, string(known))
	}
	for _, c := range s.Tests {
		checkWord(&faults, c.at("event"), c.Event.Type, types)
	}
	if len(faults) > 0 {
		return faults.Err()
	}
	for _, c := range s.Tests {
		if c.builtin = t.builtin; ctx.Err() == nil && strings.Contains(c.title(), t.only) {
			t.add(try(ctx, loaded.Config, &c))
		}
	}
	return ctx.Err()
}

// configPaths finds the configuration from the folder of the test file, or is nil.
func (s suite) configPaths(testFile string) (paths []string) {
	for _, path := range s.Config {
		if !filepath.IsAbs(path) {
			path = filepath.Join(filepath.Dir(testFile), path)
		}
		paths = append(paths, path)
	}
	if beside := testName.ReplaceAllString(testFile, "$1"); paths == nil && beside != testFile {
		if _, err := os.Stat(beside); err == nil {
			return []string{beside}
		}
	}
	return paths
}

func (s suite) lookupEnv(name string) (string, bool) {
	if value, set := s.Env[name]; set {
		return value, true
	}
	return os.LookupEnv(name)
}
