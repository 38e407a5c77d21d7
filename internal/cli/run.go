package cli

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

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/daemon"
	"github.com/lastcall-dev/lastcall/internal/detect"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/telemetry"
	"github.com/lastcall-dev/lastcall/pipelines"
)

type runFlags struct {
	config                  *[]string
	cluster                 *Cluster
	nodeName, listen, lease string
	logFormat, logLevel     string
	dryRun                  bool
}

func (a *App) runCommand() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Watch for termination notices, and run their pipelines",
		Long: `Watch for termination notices, and run their pipelines.

The sources decide the role. With imds, gce or azure this is an agent for the
node that it runs on. With sqs, nodeAge or nodeCondition it is a controller for
the whole cluster, and its replicas elect a leader. With no sources it finds out
which cloud it is on, and with no pipelines it uses the default ones.`,
		Example: `  # An agent with the default pipelines
  lastcall run --node-name "$NODE_NAME"

  # Log what each step would do, and change nothing
  lastcall run --config /etc/lastcall --dry-run`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.run(cmd, f) },
	}
	f.config, f.cluster = ConfigFlag(cmd), ClusterFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.nodeName, "node-name", "", "the Node that this process runs on (default: $NODE_NAME)")
	flags.StringVar(&f.listen, "listen", ":9746", `the address for /metrics, /healthz and /readyz; "" for none`)
	flags.StringVar(&f.lease, "lease-name", "lastcall", "the Lease, in $POD_NAMESPACE, through which a controller's replicas elect a leader")
	flags.StringVar(&f.logFormat, "log-format", "text", "text or json")
	flags.StringVar(&f.logLevel, "log-level", "info", "debug, info, warn or error")
	flags.BoolVar(&f.dryRun, "dry-run", false, "log what each step would do, and change nothing")
	Complete(cmd, "log-format", "text", "json")
	Complete(cmd, "log-level", "debug", "info", "warn", "error")
	return cmd
}

func (a *App) run(cmd *cobra.Command, f runFlags) error {
	ctx, d := cmd.Context(), a.Deps
	queue := telemetry.NewLogQueue(cmd.ErrOrStderr())
	log, err := telemetry.NewLogger(queue, f.logFormat, f.logLevel)
	if err != nil {
		return err
	}
	defer queue.Start(func(lines int64) { log.Warn("log lines were dropped, as the log was not being read", "lines", lines) })()
	// Otherwise the first line after the log's reader has gone would end the process.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	telemetry.RouteLibraries(log)
	health := &daemon.EarlyHealth{}
	d.Log, d.Health, d.DryRun = log, health, f.dryRun
	d.NodeName, d.PodName = cmp.Or(f.nodeName, os.Getenv("NODE_NAME")), os.Getenv("POD_NAME")

	// Faults in the configuration come first: they can be mended without a cluster.
	client, namespace, noCluster := f.cluster.Connect()
	d.Kube, d.PodNamespace = client, cmp.Or(os.Getenv("POD_NAMESPACE"), namespace)
	config := a.Load(ctx, *f.config, pipelines.Options{DetectSource: func(ctx context.Context) (pipelines.Source, error) {
		if err := cmp.Or(noCluster, a.needNodeName()); err != nil {
			return pipelines.Source{}, err
		}
		return a.DetectSource(ctx)
	}})
	defer config.Close()
	if err := logDiagnostics(log, config.Diagnostics); err != nil {
		return fmt.Errorf("the configuration cannot be used:\n%w", err)
	}
	if d.Role = config.Role; noCluster != nil {
		return noCluster
	}
	if err := a.needNodeName(); err != nil && d.Role == engine.Agent {
		return err
	}

	if d.Role == engine.Agent {
		daemon.Shrink()
	}
	tel := telemetry.New(ctx, telemetry.Options{
		Log: log, Version: a.Version, Role: d.Role, Kube: client, DryRun: d.DryRun,
		NodeName: d.NodeName, PodName: d.PodName, PodNamespace: d.PodNamespace,
	})
	defer tel.Shutdown(ctx)
	health.Forward(tel)
	d.Reporter = tel
	process := &daemon.Daemon{
		Deps: d, Store: daemon.Connect(d, client), Telemetry: tel, Listen: f.listen, Lease: f.lease,
		Config: config.Config, Resolve: a.Resolve,
	}
	log.Info("starting", "version", a.Version, "role", d.Role, "dryRun", d.DryRun)
	return process.Run(ctx)
}

func (a *App) needNodeName() error {
	if a.Deps.NodeName == "" {
		return errors.New("an agent must know its Node: pass --node-name, or set NODE_NAME from the pod's spec.nodeName")
	}
	return nil
}

func logDiagnostics(log *slog.Logger, diagnostics pipelines.Diagnostics) error {
	for _, diagnostic := range diagnostics {
		if diagnostic.Warning {
			log.Warn(diagnostic.String())
		}
	}
	return diagnostics.Err()
}

// DetectSource returns the source for the cloud that Deps.NodeName is on. The
// Node's provider ID tells without a guess; failing that, the metadata services are asked.
func (a *App) DetectSource(ctx context.Context) (pipelines.Source, error) {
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

// CloudSource returns the agent's source for a provider, or nil.
func (a *App) CloudSource(provider string) *engine.SourceType {
	return a.Source(map[string]string{"aws": "imds", "gce": "gce", "azure": "azure"}[provider])
}
