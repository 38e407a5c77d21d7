// Package daemon runs an agent or a controller: it joins the sources, the
// engine, the Node cache and the election, and takes them down in order.
package daemon

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/history"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/leader"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/telemetry"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/awsx"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/metadata"
	"github.com/lastcall-dev/lastcall/internal/placement"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/internal/tracing"
	"github.com/lastcall-dev/lastcall/pipelines"
)

// Daemon is a process's work.
type Daemon struct {
	Deps      *deps.Deps
	Telemetry *telemetry.Telemetry
	// WhileLeading, if set, runs beside a controller's engine.
	WhileLeading func(term context.Context)

	history *history.Writer
	store   *record.Store
	elector *leader.Elector
	// options are those of the engine that no configuration changes.
	options engine.Options
	current atomic.Pointer[setup]
	engine  atomic.Pointer[engine.Engine]
}

// Permissions are what every process needs, whatever its pipelines.
var Permissions = []engine.Permission{kube.Allow("nodes", "get", "list", "watch", "patch"), kube.Allow("events", "create")}

// Address is where metrics and probes are served, unless a flag says otherwise.
const Address = ":9746"

const kubernetesPart = "kubernetes"

// Located adds where this process runs, from its environment or else the arguments.
func Located(d deps.Deps, nodeName, namespace string) deps.Deps {
	d.NodeName, d.PodName, d.PodNamespace = cmp.Or(nodeName, os.Getenv("NODE_NAME")), os.Getenv("POD_NAME"), cmp.Or(os.Getenv("POD_NAMESPACE"), namespace)
	return d
}

// Connected adds the parts that reach the cluster and the clouds, and returns the store among them.
func Connected(d deps.Deps) (*deps.Deps, *record.Store) {
	only := ""
	if d.Role == engine.Agent {
		only = d.NodeName
	}
	d.Nodes = kube.NewNodeCache(d.Kube, only)
	store := record.NewStore(d.Kube, d.Nodes, d.Log)
	d.Editor, d.AWS, d.Metadata = store, awsx.New(d.Log, d.Nodes), metadata.NewClient(nil)
	return &d, store
}

// Options are a process's flags.
type Options struct {
	Version, Lease string
	History        history.Bounds
}

// New makes the parts of a process in a role, without using the network. Its telemetry has to be shut down.
func New(ctx context.Context, base deps.Deps, role engine.Role, o Options) *Daemon {
	runStarted := shrink(role)
	d := &Daemon{Telemetry: telemetry.New(ctx, telemetry.Options{
		Log: base.Log, Version: o.Version, Role: role, Kube: base.Kube, DryRun: base.DryRun,
		NodeName: base.NodeName, PodName: base.PodName, PodNamespace: base.PodNamespace,
	})}
	base.Role, base.Health, base.Reporter, base.LeaseValid = role, d.Telemetry, d.Telemetry, func() bool { return true }
	var installation string
	if role == engine.Controller {
		installation, d.elector = base.PodNamespace+"/"+o.Lease, leader.New(leader.Options{
			Client: base.Kube, Namespace: base.PodNamespace, Name: o.Lease, Identity: identity(base.PodName), Log: base.Log,
			Health: func(err error) { d.Telemetry.Set("lease", err) },
		})
		if !base.DryRun {
			base.LeaseValid, base.TakeoverTime = d.elector.Fresh, leader.TakeoverTime
		}
	}
	d.Deps, d.store = Connected(base)
	if base.DryRun {
		o.History.Limit = 0
	}
	d.history = history.NewWriter(base.Kube, base.Log, role, o.History, d.Busy)
	d.options = engine.Options{
		Role: role, Installation: installation, Store: d.store, DryRun: base.DryRun, Log: base.Log, LeaseValid: base.LeaseValid,
		Tracer: d.Telemetry.TracerProvider().Tracer("lastcall"), ReuseSpan: tracing.Reuse,
		Observe: func(ctx context.Context, report engine.Report) {
			if report.Kind == engine.RunStarted {
				runStarted()
			}
			d.Telemetry.Observe(ctx, report)
			d.history.Observe(report)
		},
	}
	d.Telemetry.CountRuns(d.runs)
	d.Telemetry.CountRefused(d.refused)
	d.Deps.Notices = record.Notices{Store: d.store, Options: func() *engine.Options { return &d.current.Load().options }}
	return d
}

// Run works until ctx ends. Unfinished runs are then left on their Nodes for the next process.
// Metrics and probes are served on the address, unless it is empty. Follow runs beside the work, and may call [Daemon.Reload].
func (d *Daemon) Run(ctx context.Context, config *pipelines.Config, resolve func(context.Context, engine.Event, *engine.Pipeline) (engine.Event, error), address string, follow func()) error {
	d.options.Resolve = resolve
	first, err := d.open(config, &setup{})
	if err != nil {
		return err
	}
	d.current.Store(first)
	d.Telemetry.Starting(kubernetesPart, "the Nodes have not been read yet")
	if address != "" {
		stop, err := listen(address, d.Telemetry.Handler())
		if err != nil {
			return err
		}
		defer stop()
	}

	// The cache outlasts the engine, whose last writes need it.
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()

	prepare := d.agent
	if d.Deps.Role == engine.Controller {
		prepare, d.store.Manages = d.controller, func(node *corev1.Node) bool { return d.current.Load().manages(node) }
	}
	work := prepare()
	running.Go(func() { d.Deps.Nodes.Run(background, d.apiHealth) })
	running.Go(func() { d.history.Run(background) })
	running.Go(func() {
		select {
		case <-d.Deps.Nodes.Synced():
			// Loading leaves garbage that an idle process would otherwise keep for minutes.
			debug.FreeOSMemory()
		case <-background.Done():
		}
	})
	d.start(ctx, first)
	var following sync.WaitGroup
	following.Go(follow)
	work(ctx)
	following.Wait()
	d.current.Load().stop(&setup{})
	d.Deps.Log.Info("stopped")
	return nil
}

func (d *Daemon) apiHealth(err error) {
	switch name := d.Deps.NodeName; {
	case err != nil:
		err = fmt.Errorf("cannot watch Nodes; check that the API server is in reach, and that this account may list and watch nodes: %w", err)
	case d.Deps.Role == engine.Agent && d.Deps.Nodes.Get(name) == nil:
		err = fmt.Errorf("there is no Node named %q; set NODE_NAME from the pod's spec.nodeName", name)
	}
	d.Telemetry.Set(kubernetesPart, err)
}

// serve runs an engine for each configuration until the context ends: an agent's life, or a controller's term.
func (d *Daemon) serve(until context.Context) {
	var last *engine.Engine
	for until.Err() == nil {
		last = d.serveWith(until, d.current.Load(), last)
	}
}

// serveWith returns the last engine to have run, once that has stopped.
func (d *Daemon) serveWith(until context.Context, s *setup, previous *engine.Engine) *engine.Engine {
	s.serving.Lock()
	defer s.serving.Unlock()
	if d.current.Load() != s {
		return previous
	}
	ctx, stop := context.WithCancel(context.WithoutCancel(until))
	options := s.options
	options.Previous = previous
	e := engine.Start(ctx, options)
	defer d.store.Attach(e)()
	d.engine.Store(e)
	defer d.engine.Store(nil)

	var sources sync.WaitGroup
	for _, source := range s.sources {
		sources.Go(func() { source.Run(ctx, e) })
	}
	select {
	case <-s.replaced:
	case <-until.Done():
		if d.Deps.Role == engine.Agent {
			e.Finish(placement.ShuttingDown(d.Deps.Nodes.Get(d.Deps.NodeName)))
		}
	}
	stop()
	e.Wait()
	sources.Wait()
	return e
}

// Busy is [engine.Engine.Busy].
func (d *Daemon) Busy() bool {
	e := d.engine.Load()
	return e != nil && e.Busy()
}

// runs counts this process's by their state.
func (d *Daemon) runs() map[string]int {
	if e := d.engine.Load(); e != nil {
		return e.Runs()
	}
	return nil
}

// refused counts the runs that the limit or a pause keeps waiting.
func (d *Daemon) refused() map[engine.RefusalReason]int {
	if e := d.engine.Load(); e != nil {
		return e.Refused()
	}
	return nil
}

// agent returns the work of an agent, which goes on even if the API server is out of reach.
func (d *Daemon) agent() func(context.Context) {
	// An agent may start before its Node has registered.
	d.Deps.Nodes.Subscribe(func(old, current *corev1.Node) {
		if old == nil || current == nil {
			d.apiHealth(nil)
		}
	})
	return func(ctx context.Context) {
		// The record tells a new notice from one that lingers, so it is worth a moment.
		select {
		case <-ctx.Done():
		case <-d.Deps.Nodes.Synced():
		case <-time.After(2 * time.Second):
		}
		d.serve(ctx)
	}
}

// controller returns the work of a replica: to stand by with a warm cache, and serve while it leads.
func (d *Daemon) controller() func(context.Context) {
	lead := func(term context.Context) {
		d.Telemetry.SetLeader(true)
		defer d.Telemetry.SetLeader(false)
		defer d.Deps.Nodes.Subscribe(func(old, current *corev1.Node) {
			if current == nil {
				d.history.NodeDeleted(old)
			}
		})()
		var beside sync.WaitGroup
		defer beside.Wait()
		if d.WhileLeading != nil {
			beside.Go(func() { d.WhileLeading(term) })
		}
		d.serve(term)
	}
	d.Telemetry.SetLeader(false)
	d.Deps.Nodes.Subscribe(func(_, current *corev1.Node) {
		if current != nil && current.Name == d.Deps.NodeName {
			d.elector.Yield(going(current))
		}
	})
	return func(ctx context.Context) {
		// Slots are counted from the Nodes, so a replica that has not read them must not lead.
		select {
		case <-ctx.Done():
			return
		case <-d.Deps.Nodes.Synced():
		}
		if d.Deps.DryRun {
			// Taking the Lease would stop the real controller.
			lead(ctx)
			return
		}
		d.elector.Run(ctx, lead)
	}
}

// identity must differ between replicas, even two that are run by hand on one machine.
func identity(podName string) string {
	if podName != "" {
		return podName
	}
	host, _ := os.Hostname() // the process id alone will do
	return fmt.Sprintf("%s_%d", host, os.Getpid())
}

// listen serves the handler on an address until stop is called.
func listen(address string, handler http.Handler) (stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("serving metrics and probes; choose another address with --listen: %w", err)
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute}
	go func() { _ = server.Serve(listener) }() // it fails only once stopped
	return func() { _ = server.Close() }, nil
}
