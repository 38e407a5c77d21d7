package plugincmd

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/plugins/host"
)

type checkFlags struct {
	options           host.CheckOptions
	env               []string
	with, pod, output string
	startTimeout      time.Duration
	verbose           bool
}

type report struct {
	Passed   bool           `json:"passed"`
	Findings []host.Finding `json:"findings"`
}

func checkCommand() *cobra.Command {
	var f checkFlags
	cmd := &cobra.Command{
		Use:   "check COMMAND [ARG]...",
		Short: "Test that a plugin, in any language, keeps to the protocol",
		Long: `Check starts a plugin as lastcall would, and tests its handshake, its description,
its validation, its plans and that it exits with its host. It changes nothing,
unless --run is given. It exits with 1 if a check fails.`,
		Example: `  lastcall plugin check ./kafka
  lastcall plugin check -o json -- python3 -u plugin.py

  # Also run, repeat, cancel and undo an action, on a made-up event:
  lastcall plugin check ./kafka --action move-leaders --with '{"topic": "orders"}' --env BROKERS --run`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("name the plugin's program, as in: lastcall plugin check ./kafka")
			}
			return nil
		},
		SilenceUsage: true,
		RunE:         f.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&f.options.Action, "action", "", "check only this action")
	flags.StringVar(&f.options.Source, "source", "", "check only this source")
	cmd.MarkFlagsMutuallyExclusive("action", "source")
	flags.StringVar(&f.with, "with", "", "the settings, as a `JSON` object")
	flags.StringVar(&f.pod, "pod", "", "call the action as a step under eachPod, for a made-up pod with the fields in this `JSON` object")
	flags.BoolVar(&f.options.Run, "run", false, "also call Run and Undo, whose effects are real, and have each source look once")
	flags.StringArrayVar(&f.env, "env", nil, "give the plugin the variable `NAME=VALUE`, or NAME from this environment; repeats")
	flags.DurationVar(&f.startTimeout, "start-timeout", 10*time.Second, "how long the plugin may take to start")
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "show what the plugin prints and logs")
	flags.StringVarP(&f.output, "output", "o", "text", "text or json")
	return cmd
}

func (f *checkFlags) run(cmd *cobra.Command, args []string) error {
	if f.output != "text" && f.output != "json" {
		return fmt.Errorf("--output is %q; it must be text or json", f.output)
	}
	if f.with != "" {
		f.options.With = json.RawMessage(f.with)
		if err := json.Unmarshal(f.options.With, new(map[string]json.RawMessage)); err != nil {
			return errors.New(`--with must be a JSON object, such as '{"topic": "orders"}'`)
		}
	}
	if f.pod != "" {
		f.options.Pod = json.RawMessage(f.pod)
		if err := json.Unmarshal(f.options.Pod, new(engine.Pod)); err != nil {
			return errors.New(`--pod must be a JSON object, such as '{"name": "kafka-0", "ip": "127.0.0.1"}'`)
		}
	}
	if f.verbose {
		f.options.Log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelDebug}))
	}
	spec := host.Spec{Name: filepath.Base(args[0]), Command: args, StartTimeout: f.startTimeout}
	for _, entry := range f.env {
		if !strings.Contains(entry, "=") {
			value, set := os.LookupEnv(entry)
			if !set {
				return fmt.Errorf("--env %s: that variable is not set", entry)
			}
			entry += "=" + value
		}
		spec.Env = append(spec.Env, entry)
	}

	r := report{Findings: host.Check(cmd.Context(), spec, f.options)}
	r.Passed = !slices.ContainsFunc(r.Findings, func(f host.Finding) bool { return f.Status == "fail" })
	if err := r.write(cmd.OutOrStdout(), f.output); err != nil {
		return err
	}
	if !r.Passed {
		return errors.New("the plugin failed the check; --verbose shows what it printed")
	}
	return nil
}

func (r report) write(out io.Writer, format string) error {
	if format == "json" {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		return encoder.Encode(r)
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, f := range r.Findings {
		fmt.Fprintf(table, "%s\t%s\t%s\n", strings.ToUpper(f.Status), f.Check, f.Detail)
	}
	return table.Flush()
}
