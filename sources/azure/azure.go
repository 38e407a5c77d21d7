// Package azure turns Azure Scheduled Events into events.
package azure

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/metadata"
)

const (
	name        = "azure"
	callTimeout = 3 * time.Second
	// The first call switches Scheduled Events on, which can take two minutes.
	firstCallTimeout = 150 * time.Second
	eventsPath       = "scheduledevents"
)

var errSwitchingOn = errors.New("no answer yet from Azure Scheduled Events, which takes up to two minutes to switch on; if this lasts, set hostNetwork: true")

type config struct {
	Endpoint string        `json:"endpoint" doc:"The metadata service's URL. If unset, LASTCALL_AZURE_METADATA_ENDPOINT, or else http://169.254.169.254."`
	Interval time.Duration `json:"interval" default:"1s" doc:"How often to read the events, from 250ms to 10s."`
}

func (c config) validate() error {
	err := metadata.CheckEndpoint(c.Endpoint)
	if c.Interval < 250*time.Millisecond || c.Interval > 10*time.Second {
		return errors.Join(err, engine.Invalid("interval", "must be from 250ms to 10s, not %s", c.Interval))
	}
	return err
}

// New returns the azure source.
func New(d *deps.Deps) *engine.SourceType {
	return engine.DefineSource(engine.SourceDefinition[config]{
		Name:    name,
		Summary: "Watches Azure Scheduled Events for spot evictions and maintenance of this VM.",
		Doc: "It needs no Azure role. `Preempt` is a `spot-interruption`. Every other type is `scheduled-maintenance`, " +
			"with the effect `migrate` for `Freeze`, `reboot` for `Reboot` and `Redeploy`, and `terminate` for `Terminate`. " +
			"Events that name only other VMs are ignored, and an event that vanishes is withdrawn.\n\n" +
			"`event.id` is Azure's `EventId`, and `event.group` is the scale set. The event's attributes are `EventId`, `EventType`, `EventStatus`, `EventSource`, " +
			"`ResourceType`, `Resources` (joined by commas), `NotBefore` and `DurationInSeconds`, where Azure gives them.",
		Role: engine.Agent, Provider: name, Sample: sample,
		Events:   eventTypes,
		Validate: config.validate,
		Open: func(c config) (engine.Source, error) {
			return &source{config: c, deps: d, service: d.Metadata.OpenAzure(c.Endpoint), machine: metadata.NewMachine(d.Nodes, d.NodeName, name, name)}, nil
		},
	})
}

func sample(_ config, event *engine.Event, _ engine.Node) {
	effect, notice, kind := engine.EffectReboot, 15*time.Minute, "Reboot"
	switch {
	case event.Type == engine.SpotInterruption:
		effect, notice, kind = engine.EffectTerminate, 30*time.Second, "Preempt"
	case event.Effect == engine.EffectMigrate:
		kind = "Freeze"
	case event.Effect == engine.EffectTerminate:
		notice, kind = 5*time.Minute, "Terminate"
	}
	event.Effect, event.Deadline = cmp.Or(event.Effect, effect), event.NoticeTime.Add(notice)
	event.Attributes = map[string]string{"EventType": kind, "EventStatus": "Scheduled", "EventSource": "Platform", "ResourceType": "VirtualMachine", "Resources": event.InstanceID}
}

type source struct {
	config
	deps    *deps.Deps
	service metadata.Azure
	machine *metadata.Machine
}

// Run polls until ctx ends.
func (s *source) Run(ctx context.Context, sink engine.Sink) {
	var learning sync.WaitGroup
	defer learning.Wait()
	learning.Go(func() { s.machine.Learn(ctx, s.identity) })

	monitor := metadata.NewMonitor(s.deps.Log, s.deps.Health, name)
	// The first call may rightly take minutes, but must not look healthy meanwhile.
	silence := time.AfterFunc(callTimeout, func() { monitor.Observe(ctx, eventsPath, errSwitchingOn) })
	defer silence.Stop()

	timeout := firstCallTimeout
	var seen translator
	monitor.Poll(ctx, eventsPath, s.Interval, func(ctx context.Context) error {
		scheduled, err := s.events(ctx, timeout)
		silence.Stop()
		if err != nil {
			return err
		}
		timeout = callTimeout
		if s.machine.Name() == "" {
			if err := s.machine.Ask(ctx, s.identity); err != nil {
				return err
			}
		}
		live, err := seen.translate(scheduled, s.machine.Name(), time.Now())
		for eventType, events := range live {
			s.machine.Report(sink, eventType, events)
		}
		return err
	})
}

// Check reads the VM's name and its events once.
func (s *source) Check(ctx context.Context) error {
	told, err := s.identity(ctx)
	if err != nil {
		return err
	}
	scheduled, err := s.events(ctx, firstCallTimeout)
	if errors.Is(err, context.DeadlineExceeded) {
		return errSwitchingOn
	}
	if err != nil {
		return err
	}
	if _, err := new(translator).translate(scheduled, told.ID, time.Now()); err != nil {
		return err
	}
	return s.machine.Agrees(told)
}

func (s *source) events(ctx context.Context, timeout time.Duration) ([]metadata.AzureEvent, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return s.service.Events(ctx)
}

func (s *source) identity(ctx context.Context) (kube.Instance, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return s.service.Identity(ctx)
}
