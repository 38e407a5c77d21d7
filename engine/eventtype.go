package engine

import (
	"slices"
	"strings"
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
	NodeRemoval             EventType = "node-removal"
)

// EventProperties are all that the engine knows of a type of event.
type EventProperties struct {
	// Effect is the usual one.
	Effect Effect
	// Undated events have no deadline, and Scheduled ones may have theirs put off as well as brought forward.
	Undated, Scheduled bool
	// Hook says that a lifecycle hook makes the provider wait, and Launch that the machine is joining the cluster.
	Hook, Launch bool
	// Open types may come from the http source or a plugin. The others rest on more than a notice can say.
	Open bool

	eventType EventType
	// computed deadlines are the source's own, so its latest one stands.
	computed bool
	// endsOnRestart events are over once the machine is running again.
	endsOnRestart bool
	// offAfter is how long after the deadline, or an undated notice, the machine has surely stopped. Zero means that it need not stop.
	offAfter time.Duration
	// offStates are the values of the attribute "state" that say it has. Such a type reports what is already happening.
	offStates []string
}

var eventTypes = []EventProperties{
	{eventType: SpotInterruption, Effect: EffectTerminate, Open: true, endsOnRestart: true, offAfter: 10 * time.Minute},
	{eventType: RebalanceRecommendation, Effect: EffectNone, Open: true, Undated: true, endsOnRestart: true},
	{eventType: ScheduledMaintenance, Effect: EffectStop, Open: true, Scheduled: true, offAfter: 24 * time.Hour},
	{eventType: LifecycleTerminate, Effect: EffectTerminate, Hook: true, endsOnRestart: true},
	{eventType: LifecycleLaunch, Effect: EffectNone, Hook: true, Launch: true},
	{eventType: InstanceStateChange, Effect: EffectTerminate, Undated: true, endsOnRestart: true, offAfter: 5 * time.Minute, offStates: []string{"stopped", "terminated"}},
	{eventType: NodeExpiry, Effect: EffectTerminate, Scheduled: true, computed: true},
	{eventType: NodeCondition, Effect: EffectNone, Open: true, Undated: true},
	{eventType: NodeRemoval, Effect: EffectTerminate},
}

// EventTypes lists the built-in types of event.
func EventTypes() (all []EventType) {
	for _, p := range eventTypes {
		all = append(all, p.eventType)
	}
	return all
}

// Valid reports whether a type could have this name.
func (t EventType) Valid() bool {
	return len(t) > 0 && len(t) <= 63 && t[0] >= 'a' && t[len(t)-1] != '-' && strings.Trim(string(t), "abcdefghijklmnopqrstuvwxyz0123456789-") == ""
}

// Properties are zero for a type that is not built in.
func (t EventType) Properties() EventProperties {
	if i := slices.IndexFunc(eventTypes, func(p EventProperties) bool { return p.eventType == t }); i >= 0 {
		return eventTypes[i]
	}
	return EventProperties{}
}

// CanWait is false for the types that report a termination or a launch which is under way. A pipeline's hours do not apply to them.
func (p EventProperties) CanWait() bool { return !p.Hook && !p.reportsState() }

func (p EventProperties) reportsState() bool    { return len(p.offStates) > 0 }
func (p EventProperties) terminationHook() bool { return p.Hook && !p.Launch }

// MachineOff reports whether the event says that its machine has stopped already.
func (e Event) MachineOff() bool {
	return !e.Drill && slices.Contains(e.Type.Properties().offStates, e.Attributes["state"])
}

// offBy is when the event's machine has surely stopped running, or zero if there is no such time.
func (e Event) offBy() time.Time {
	p, from := e.Type.Properties(), e.Deadline
	if p.Undated {
		from = e.NoticeTime
	}
	switch {
	case e.Drill || p.offAfter == 0 || from.IsZero():
		return time.Time{}
	case e.MachineOff():
		return from
	}
	return from.Add(p.offAfter)
}
