// Package daemon runs an agent or a controller: it joins the sources, the
// engine, the Node cache and the election, and takes them down in order.
package daemon

import (
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/leader"
	"github.com/lastcall-dev/lastcall/internal/placement"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/internal/telemetry"
	"github.com/lastcall-dev/lastcall/pipelines"
)

// Daemon is a process's work. Deps must be filled, but for LeaseFresh and HandoverTime.
type Daemon struct {
	Deps      *deps.Deps
	Store     *record.Store
	Telemetry *telemetry.Telemetry
	Config    *pipelines.Config
	Resolve   func(context.Context, engine.Event, *engine.Pipeline) (engine.Event, error)
	// Listen is the address for metrics and probes, or empty. Lease names a controller's Lease.
	Listen, Lease string

	sources []engine.Source
}

const kubernetesPart = "kubernetes"

// Run works until ctx ends. Unfinished runs are then left on their Nodes for the next process.
func (d *Daemon) Run(ctx context.Context) error {
	for _, configured := range d.Config.Sources {
		source, err := configured.Type.Open(configured.Settings)
		if err != nil {
			return fmt.Errorf("setting up source %s: %w", configured.Type.Name, err)
		}
		d.sources = append(d.sources, source)
	}
	d.Telemetry.Starting(kubernetesPart, "the Nodes have not been read yet")
	if d.Listen != "" {
		stop, err := listen(d.Listen, d.Telemetry.Handler())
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

	for _, p := range d.Config.Pipelines {
		d.Telemetry.Expect(p.Name)
	}
	d.Deps.LeaseFresh = func() bool { return true }
	prepare := d.agent
	if d.Deps.Role == engine.Controller {
		prepare = d.controller
	}
	work := prepare()
	running.Go(func() { d.Deps.Nodes.Run(background, d.apiHealth) })
	for _, step := range d.Config.Steps {
		if warm := step.Action.Warm; warm != nil {
			running.Go(func() { warm(background, step.Settings.JSON) })
		}
	}
	running.Go(func() {
		select {
		case <-d.Deps.Nodes.Synced():
			// Loading leaves garbage that an idle process would otherwise keep for minutes.
			debug.FreeOSMemory()
		case <-background.Done():
		}
	})
	work(ctx)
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

// serve runs the engine and the sources until the context ends: an agent's life, or a controller's term.
func (d *Daemon) serve(until context.Context) {
	ctx, stop := context.WithCancel(context.WithoutCancel(until))
	var installation string
	if d.Deps.Role == engine.Controller {
		installation = d.Deps.PodNamespace + "/" + d.Lease
	}
	e := engine.Start(ctx, engine.Options{
		Role: d.Deps.Role, Pipelines: d.Config.Pipelines, Store: d.Store, DryRun: d.Deps.DryRun, Log: d.Deps.Log,
		Tracer: d.Telemetry.TracerProvider().Tracer("lastcall"), ReuseSpan: telemetry.Reuse,
		Observe: d.Telemetry.Observe, Resolve: d.Resolve, SureToLead: d.Deps.LeaseFresh, Installation: installation,
	})
	defer d.Store.Attach(e)()
	d.Telemetry.CountRuns(e.Runs)
	defer d.Telemetry.CountRuns(nil)

	var sources sync.WaitGroup
	for _, source := range d.sources {
		sources.Go(func() { source.Run(ctx, e) })
	}
	<-until.Done()
	if d.Deps.Role == engine.Agent {
		e.Finish(placement.ShuttingDown(d.Deps.Nodes.Get(d.Deps.NodeName)))
	}
	stop()
	e.Wait()
	sources.Wait()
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
	elector := leader.New(leader.Options{
		Client: d.Deps.Kube, Namespace: d.Deps.PodNamespace, Name: d.Lease, Identity: identity(d.Deps.PodName), Log: d.Deps.Log,
		Health: func(err error) { d.Telemetry.Set("lease", err) },
	})
	lead := func(term context.Context) {
		d.Telemetry.SetLeader(true)
		defer d.Telemetry.SetLeader(false)
		d.serve(term)
	}
	if !d.Deps.DryRun {
		d.Deps.LeaseFresh, d.Deps.HandoverTime = elector.Fresh, leader.HandoverTime
	}
	d.Store.Manages = managed(d.Config.Sources)
	d.Telemetry.SetLeader(false)
	d.Deps.Nodes.Subscribe(func(_, current *corev1.Node) {
		if current != nil && current.Name == d.Deps.NodeName {
			elector.Yield(going(current))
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
		elector.Run(ctx, lead)
	}
}

// Connect fills in the parts of the dependencies that reach the cluster, and returns the store among them.
func Connect(d *deps.Deps, client *kube.Client) *record.Store {
	only := ""
	if d.Role == engine.Agent {
		only = d.NodeName
	}
	d.Kube, d.Nodes = client, kube.NewNodeCache(client, only)
	store := record.NewStore(client, d.Nodes, d.Log)
	d.Editor = store
	return store
}

// identity must differ between replicas, even two that are run by hand on one machine.
func identity(podName string) string {
	if podName != "" {
		return podName
	}
	host, _ := os.Hostname() // the process id alone will do
	return fmt.Sprintf("%s_%d", host, os.Getpid())
}
