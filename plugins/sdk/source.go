package sdk

import (
	"context"
	"encoding/json"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
)

type (
	// EventType is a built-in type of event, or a name that a configuration declares under eventTypes.
	EventType = engine.EventType
	// Role says where a source runs.
	Role = engine.Role
)

// The roles, and the built-in types of event that a source may report.
const (
	Agent      = engine.Agent
	Controller = engine.Controller

	SpotInterruption        = engine.SpotInterruption
	RebalanceRecommendation = engine.RebalanceRecommendation
	ScheduledMaintenance    = engine.ScheduledMaintenance
	NodeCondition           = engine.NodeCondition
)

// SourceDefinition is a source as its author writes it. C is the struct of its settings, tagged as an action's is.
type SourceDefinition[C any] struct {
	Name, Summary, Doc string
	// Role is [Agent] for a source that watches its own node, and [Controller] for one that watches them all.
	Role   Role
	Events []EventType
	// MaxSilence is the longest time between two reports, or a minute if it is zero. After that the plugin is restarted.
	MaxSilence time.Duration
	// Validate, which may be nil, finds faults that tags cannot express. It must not need the network.
	Validate func(config C) error
	// Watch reports what it sees until ctx ends. If it returns sooner, it is called again.
	Watch func(ctx context.Context, w *Watcher, config C) error
}

// Source is what [DefineSource] returns, with its settings as JSON.
type Source struct {
	Validate func(ctx context.Context, config json.RawMessage) error
	Watch    func(ctx context.Context, w *Watcher, config json.RawMessage) error

	described  engine.SourceType
	maxSilence time.Duration
}

// DefineSource makes a [Source] of its definition.
func DefineSource[C any](d SourceDefinition[C]) *Source {
	settings := Define(Definition[C, None]{Validate: d.Validate})
	return &Source{
		described:  engine.SourceType{Name: d.Name, Summary: d.Summary, Doc: d.Doc, Role: d.Role, Events: d.Events, Config: settings.Config},
		maxSilence: d.MaxSilence, Validate: settings.Validate,
		Watch: func(ctx context.Context, w *Watcher, raw json.RawMessage) error {
			var config C
			if err := settings.Config.Decode(raw, &config); err != nil {
				return err
			}
			return d.Watch(ctx, w, config)
		},
	}
}

// Notice is one warning about one machine. Only Type is required, and in a controller Node.
type Notice struct {
	Type EventType
	// Node is the Node's name or provider ID. An agent's source leaves it empty.
	Node string
	// ID is the provider's id for the notice, if it has one.
	ID string
	// Effect is empty for the usual one of the type.
	Effect      engine.Effect
	Description string
	// NoticeTime is when the provider issued the notice. Leave it zero if the provider does not say.
	NoticeTime, Deadline time.Time
	Attributes           map[string]string
}

// Watcher is the host's side of a source.
type Watcher struct {
	// Node is the agent's Node, and empty in a controller.
	Node string
	// DryRun forbids the source to change anything, such as by deleting a message.
	DryRun bool
	// Report gives all the notices that stand now: one that was reported before, and is missing, is withdrawn.
	// With an error it says that the provider could not be read, and withdraws nothing. It is safe for concurrent use.
	Report func(notices []Notice, err error)
}

// Poll reports what read returns, at once and then at each interval, until ctx ends.
func (w *Watcher) Poll(ctx context.Context, interval time.Duration, read func(context.Context) ([]Notice, error)) error {
	for tick := time.Tick(interval); ctx.Err() == nil; {
		if notices, err := read(ctx); ctx.Err() == nil {
			w.Report(notices, err)
		}
		select {
		case <-tick:
		case <-ctx.Done():
		}
	}
	return nil
}
