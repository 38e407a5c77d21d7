package engine

import (
	"encoding/json"
	"time"
)

// EventType says what is about to happen, in the same words for every cloud.
type EventType string

// The types of event.
const (
	SpotInterruption        EventType = "spot-interruption"
	RebalanceRecommendation EventType = "rebalance-recommendation"
	ScheduledMaintenance    EventType = "scheduled-maintenance"
	LifecycleTerminate      EventType = "lifecycle-terminate"
	LifecycleLaunch         EventType = "lifecycle-launch"
	InstanceStateChange     EventType = "instance-state-change"
	NodeExpiry              EventType = "node-expiry"
	NodeCondition           EventType = "node-condition"
)

// EventTypes lists every type of event.
func EventTypes() []EventType {
	return []EventType{
		SpotInterruption, RebalanceRecommendation, ScheduledMaintenance, LifecycleTerminate,
		LifecycleLaunch, InstanceStateChange, NodeExpiry, NodeCondition,
	}
}

// Effect says what the provider will do to the machine.
type Effect string

// The effects of an event.
const (
	EffectTerminate Effect = "terminate"
	EffectStop      Effect = "stop"
	EffectHibernate Effect = "hibernate"
	EffectReboot    Effect = "reboot"
	EffectMigrate   Effect = "migrate"
	EffectNone      Effect = "none"
)

// Event is one warning about one machine. Its identity is its instance and its
// type; a drill is separate.
type Event struct {
	// ID is the provider's own id or token for the notice, and empty if it has
	// none. It is never the id of a message, since a new ID restarts an ended
	// event. Steps see the run's id in place of an empty one.
	ID   string    `json:"id,omitempty"`
	Type EventType `json:"type"`
	// Source names the source that saw the event, and Provider the cloud: aws, gce or azure.
	Source     string `json:"source,omitempty"`
	Provider   string `json:"provider,omitempty"`
	InstanceID string `json:"instanceID,omitempty"`
	Region     string `json:"region,omitempty"`
	Zone       string `json:"zone,omitempty"`
	// Group is the instance's scaling group, where that is known.
	Group       string `json:"group,omitempty"`
	Effect      Effect `json:"effect,omitempty"`
	Description string `json:"description,omitempty"`
	// NoticeTime is when the provider issued the notice. A source that is not
	// told leaves it zero, and steps see the time of first sight.
	NoticeTime time.Time `json:"noticeTime,omitzero"`
	// Deadline is when the provider takes the machine; zero if it sets no time.
	Deadline time.Time `json:"deadline,omitzero"`
	// Attributes are the provider's own fields.
	Attributes map[string]string `json:"attributes,omitempty"`
	// Drill is set on an event that an operator triggered.
	Drill bool `json:"drill,omitempty"`
}

// Node is what steps and expressions know of the Kubernetes Node. It is the
// zero value for an instance that has none. Its maps are shared: do not write to them.
type Node struct {
	Name          string            `json:"name"`
	UID           string            `json:"uid,omitempty"`
	ProviderID    string            `json:"providerID,omitempty"`
	BootID        string            `json:"bootID,omitempty"`
	Ready         bool              `json:"ready"`
	Unschedulable bool              `json:"unschedulable"`
	Created       time.Time         `json:"created,omitzero"`
	Labels        map[string]string `json:"labels,omitempty"`
	Annotations   map[string]string `json:"annotations,omitempty"`
	// Conditions maps each condition's type to True, False or Unknown.
	Conditions map[string]string `json:"conditions,omitempty"`
}

// Outcome is how a run or a step went.
type Outcome string

// The outcomes. Only a step is ever Skipped, and only a run Lost.
const (
	Running   Outcome = "running"
	Success   Outcome = "success"
	Failure   Outcome = "failure"
	Timeout   Outcome = "timeout"
	Withdrawn Outcome = "withdrawn"
	Lost      Outcome = "lost"
	Skipped   Outcome = "skipped"
)

// RunInfo is what steps and expressions know of their run.
type RunInfo struct {
	ID       string  `json:"id"`
	Pipeline string  `json:"pipeline"`
	Outcome  Outcome `json:"outcome"`
	// Error says why the outcome is not success.
	Error   string    `json:"error,omitempty"`
	TraceID string    `json:"traceID,omitempty"`
	Started time.Time `json:"started,omitzero"`
	DryRun  bool      `json:"dryRun,omitempty"`
}

// StepResult is what later steps know of an earlier one.
type StepResult struct {
	Outcome Outcome `json:"outcome"`
	Error   string  `json:"error,omitempty"`
	// Outputs is a JSON object, or empty.
	Outputs json.RawMessage `json:"outputs,omitempty"`
}

// Scope is everything that an expression, a template or an action can see.
type Scope struct {
	Event Event   `json:"event"`
	Node  Node    `json:"node"`
	Run   RunInfo `json:"run"`
	// Steps has every step of the pipeline by name. One that has not run is Skipped.
	Steps map[string]StepResult `json:"steps,omitempty"`
}
