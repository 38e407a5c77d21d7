// Package runcmd is the run command: the daemon.
package runcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/daemon"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/detect"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/history"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/telemetry"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/pipelines"
)

type runFlags struct {
	config                  *[]string
	cluster                 *cli.Cluster
	nodeName, listen, lease string
	logFormat, logLevel     string
	dryRun                  bool
	history                 history.Bounds
	risk                    riskFlags
}

// Command returns the run command.
func Command(a *cli.App) *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Watch for termination notices, and run their pipelines",
		Long: `Watch for termination notices, and run their pipelines.

The sources decide the role. With imds, gce or azure this is an agent for the
node that it runs on. With any other built-in source it is a controller
for the whole cluster, and its replicas elect a leader. With no sources it finds out
which cloud it is on, and with no pipelines it uses the default ones.

It reloads its configuration when the files change, and at SIGHUP. One that is not
valid is refused, and the old one stays in use.`,
		Example: `  # An agent with the default pipelines
  lastcall run --node-name "$NODE_NAME"

  # Log what each step would do, and take none
  lastcall run --config /etc/lastcall --dry-run`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return run(a, cmd, f) },
	}
	f.config, f.cluster = cli.ConfigFlag(cmd), cli.ClusterFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.nodeName, "node-name", "", "the Node that this process runs on (default: $NODE_NAME)")
	flags.StringVar(&f.listen, "listen", daemon.Address, `the address for /metrics, /healthz and /readyz; "" for none`)
	flags.StringVar(&f.lease, "lease-name", "lastcall", "the Lease, in $POD_NAMESPACE, through which a controller's replicas elect a leader")
	flags.StringVar(&f.logFormat, "log-format", "text", "text or json")
	flags.StringVar(&f.logLevel, "log-level", "info", "debug, info, warn or error")
	flags.BoolVar(&f.dryRun, "dry-run", false, "log what each step would do, and take none; a queue's messages are still hidden from other readers")
	flags.IntVar(&f.history.Limit, "history-limit", 1000, "how many Terminations the cluster keeps; 0 to write none")
	flags.DurationVar(&f.history.Age, "history-age", 30*24*time.Hour, "how long the cluster keeps a Termination")
	f.risk.add(cmd)
	cli.Complete(cmd, "log-format", "text", "json")
	cli.Complete(cmd, "log-level", "debug", "info", "warn", "error")
	return cmd
}

func run(a *cli.App, cmd *cobra.Command, f runFlags) error {
	ctx := cmd.Context()
	if f.history.Limit < 0 || f.history.Age <= 0 {
		return cli.Usagef("--history-limit must not be negative, and --history-age must be more than zero")
	}
	queue := telemetry.NewLogQueue(cmd.ErrOrStderr())
	log, err := telemetry.NewLogger(queue, f.logFormat, f.logLevel)
	if err != nil {
		return err
	}
	defer queue.Start(func(lines int64) { log.Warn("log lines were dropped, as the log was not being read", "lines", lines) })()
	// Otherwise the first line after the log's reader has gone would end the process.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	telemetry.RouteLibraries(log)

	// Faults in the configuration come first: they can be mended without a cluster.
	client, namespace, noCluster := f.cluster.Connect()
	base := daemon.Located(deps.Deps{Log: log, Kube: client, DryRun: f.dryRun, StopTimes: history.StopTimes}, f.nodeName, namespace)
	var noNode error
	if base.NodeName == "" {
		noNode = errors.New("an agent must know its Node: pass --node-name, or set NODE_NAME from the pod's spec.nodeName")
	}
	if noCluster == nil {
		daemon.ResolveServices(&base)
	}
	app := a.With(&base)
	var process *daemon.Daemon
	var detected pipelines.Source
	options := pipelines.Options{DetectSource: func(ctx context.Context) (_ pipelines.Source, err error) {
		if err = cmp.Or(noCluster, noNode); err == nil && detected.Type == nil {
			detected, err = detectSource(ctx, app)
		}
		return detected, err
	}}
	config := app.LoadAtStart(ctx, *f.config, options, func(role engine.Role) *cli.App {
		if noCluster == nil && process == nil {
			process = daemon.New(ctx, base, role, daemon.Options{Version: a.Version, Lease: f.lease, History: f.history})
			app = a.With(process.Deps)
		}
		return app
	})
	if process != nil {
		defer process.Telemetry.Shutdown(ctx)
	}
	r := &reloader{app: app, process: process, paths: *f.config, options: options, loaded: config}
	defer func() { r.loaded.Close() }()
	if err := logDiagnostics(log, config.Diagnostics); err != nil {
		return unusable(err)
	}
	if noCluster != nil || noNode != nil && config.Role == engine.Agent {
		return cmp.Or(noCluster, noNode)
	}
	log.Info("starting", "version", a.Version, "role", config.Role, "dryRun", f.dryRun)
	if f.risk.interval > 0 {
		if config.Role != engine.Controller {
			return cli.Usagef("--risk-interval needs a controller, as an agent sees only its own Node")
		}
		process.WhileLeading = func(term context.Context) { f.risk.export(term, app, process) }
	}
	process.Telemetry.SetConfig(config.Checksum, config.Checksum)
	if config.Complete != nil {
		process.Telemetry.Starting(pluginsPart, "some are still starting")
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var lateFault error
	err = process.Run(ctx, config.Config, app.Resolve, f.listen, func() {
		if lateFault = r.completeStart(ctx); lateFault != nil {
			stop()
		}
		r.follow(ctx, hangUps)
	})
	return cmp.Or(err, lateFault)
}

func unusable(err error) error { return fmt.Errorf("the configuration cannot be used:\n%w", err) }

func logDiagnostics(log *slog.Logger, diagnostics pipelines.Diagnostics) error {
	for _, diagnostic := range diagnostics {
		if diagnostic.Warning {
			log.Warn(diagnostic.String())
		}
	}
	return diagnostics.Err()
}

// detectSource returns the source for the cloud that Deps.NodeName is on. The
// Node's provider ID tells without a guess; failing that, the metadata services are asked.
func detectSource(ctx context.Context, a *cli.App) (pipelines.Source, error) {
	brief, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if node, err := a.Deps.Kube.Nodes().Get(brief, a.Deps.NodeName); err == nil {
		if source := a.CloudSource(kube.InstanceOf(node).Provider); source != nil {
			return pipelines.Source{Type: source}, nil
		}
	}
	name, err := detect.Cloud(ctx)
	return pipelines.Source{Type: a.Source(name)}, err
}
