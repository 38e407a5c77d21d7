// Package gce turns the notices of the Compute Engine metadata server into events.
package gce

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/metadata"
)

const name = "gce"

type config struct {
	PreemptionNotice  time.Duration `json:"preemptionNotice" default:"30s" doc:"How long the VM lives once it is preempted. Raise it only for Spot VMs that were created with a longer notice."`
	TerminationNotice time.Duration `json:"terminationNotice" default:"1m" doc:"How long the VM lives after TERMINATE_ON_HOST_MAINTENANCE if no window was announced. Google gives some machine types up to 1h."`
}

// New returns the gce source.
func New(d *deps.Deps) *engine.SourceType {
	return engine.DefineSource(engine.SourceDefinition[config]{
		Name:    name,
		Summary: "Watches the Compute Engine metadata server for preemption and host maintenance.",
		Doc: "It needs no IAM permission. On GKE with Workload Identity the pod needs `hostNetwork: true`. `GCE_METADATA_HOST` chooses the address.\n\n" +
			"Maintenance has the effect `migrate` if the VM is moved while it runs, and `terminate` otherwise.\n\n" +
			"For a maintenance window, the event's attributes are `maintenanceType`, `maintenanceStatus`, `canReschedule`, `windowStartTime`, `windowEndTime` and " +
			"`latestWindowStartTime`.",
		Role: engine.Agent, Provider: name, Sample: sample,
		Events: []engine.EventType{engine.SpotInterruption, engine.ScheduledMaintenance},
		Validate: func(c config) error {
			if c.PreemptionNotice < time.Second {
				return engine.Invalid("preemptionNotice", "must be at least 1s, not %s", c.PreemptionNotice)
			}
			if c.TerminationNotice < time.Second || c.TerminationNotice > longestNotice {
				return engine.Invalid("terminationNotice", "must be from 1s to 1h, not %s", c.TerminationNotice)
			}
			return nil
		},
		Open: func(c config) (engine.Source, error) {
			return &source{config: c, deps: d, server: d.Metadata.GCE(), machine: metadata.NewMachine(d.Nodes, d.NodeName, name, name)}, nil
		},
	})
}

func sample(c config, event *engine.Event, _ engine.Node) {
	notice, key, value := c.TerminationNotice, "maintenanceEvent", "TERMINATE_ON_HOST_MAINTENANCE"
	if event.Type == engine.SpotInterruption {
		notice, key, value = c.PreemptionNotice, "preempted", "TRUE"
	} else if event.Effect == engine.EffectMigrate {
		notice, value = time.Minute, "MIGRATE_ON_HOST_MAINTENANCE"
	}
	event.Effect, event.Deadline, event.Attributes[key] = cmp.Or(event.Effect, engine.EffectTerminate), event.NoticeTime.Add(notice), value
}

type source struct {
	config
	deps    *deps.Deps
	server  metadata.GCE
	machine *metadata.Machine
}

// watches returns a watch on each key, reporting to report.
func (s *source) watches(report func(engine.EventType, []engine.Event)) []*watch {
	preemption := &preemption{notice: s.PreemptionNotice, report: report}
	maintenance := &maintenance{report: report, notice: s.TerminationNotice, upcomingRead: make(chan struct{}), policy: func(ctx context.Context) (string, error) {
		return s.word(ctx, "scheduling/on-host-maintenance")
	}}
	return []*watch{
		{server: s.server, key: "preempted", retry: minGap, take: preemption.take},
		{server: s.server, key: "maintenance-event", retry: time.Second, take: maintenance.takeImminent, notOffered: maintenance.noImminent},
		{server: s.server, key: upcomingKey, retry: 2 * time.Second, take: maintenance.takeUpcoming, notOffered: maintenance.noUpcoming},
	}
}

// Run watches each key on its own, so that none can hold up another.
func (s *source) Run(ctx context.Context, sink engine.Sink) {
	monitor := metadata.NewMonitor(s.deps.Log, s.deps.Health, name)
	var running sync.WaitGroup
	running.Go(func() { s.machine.Learn(ctx, s.identity) })
	for _, w := range s.watches(func(eventType engine.EventType, live []engine.Event) { s.machine.Report(sink, eventType, live) }) {
		running.Go(func() { w.run(ctx, monitor) })
	}
	running.Wait()
}

// Check reads every key and the instance's identity once.
func (s *source) Check(ctx context.Context) error {
	for _, w := range s.watches(func(engine.EventType, []engine.Event) {}) {
		if _, err := w.read(ctx); err != nil {
			return err
		}
	}
	told, err := s.identity(ctx)
	if err != nil {
		return err
	}
	return s.machine.Agrees(told)
}

func (s *source) word(ctx context.Context, key string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	body, _, err := s.server.Get(ctx, key, nil)
	if err != nil {
		return "", err
	}
	return metadata.Word(body)
}

func (s *source) identity(ctx context.Context) (in kube.Instance, err error) {
	if in.ID, err = s.word(ctx, "name"); err != nil {
		return in, explain("name", err)
	}
	zone, err := s.word(ctx, "zone")
	if err != nil {
		return in, explain("zone", err)
	}
	in.Zone = path.Base(zone)
	in.Region = in.Zone[:max(strings.LastIndex(in.Zone, "-"), 0)]
	return in, nil
}

// explain adds the likeliest fix to a failed read.
func explain(key string, err error) error {
	fix := "make sure that this is a Compute Engine VM, and set hostNetwork: true if pods are kept from the metadata server"
	switch {
	case notOffered(err):
		fix = "set hostNetwork: true, since GKE's metadata server for Workload Identity hides this key from pods"
	case metadata.Status(err) != 0:
		fix = "this is normal for a moment during host maintenance; if it lasts, set hostNetwork: true to get past any metadata proxy"
	}
	return fmt.Errorf("reading instance/%s from GCE metadata: %w: %s", key, err, fix)
}
