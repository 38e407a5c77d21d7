// Package sample makes up the event that a provider would send for a node, for plans and drills.
package sample

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/awsx"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/pipelines"
)

// settings are those of any source that bear on its events.
type settings struct {
	PreemptionNotice, TerminationNotice, Margin string
	HardDeadline                                *bool
	Conditions                                  []struct{ Type, Status, Reason string }
}

// shape is what differs between events. A notice of zero sets no deadline.
type shape struct {
	effect     engine.Effect
	notice     time.Duration
	attributes map[string]string
}

// Event is a typical event of its type for the node's cloud, as the source
// would report it. Without a source it has the attributes of all that might.
func (r Request) Event(node *corev1.Node, source pipelines.Source, now time.Time) engine.Event {
	in := kube.InstanceOf(node)
	event := engine.Event{
		Type: r.Type, Provider: in.Provider, InstanceID: in.ID, Region: in.Region, Zone: in.Zone, Group: in.Group,
		Description: fmt.Sprintf("a made-up %s event", r.Type), NoticeTime: now.UTC(),
	}
	if source.Type != nil {
		event.Source = source.Type.Name
	}
	var s settings
	_ = json.Unmarshal(source.Settings, &s) // without settings, the defaults hold

	typical := shapeOf(event, r.Effect, node, s)
	if r.Deadline != nil {
		typical.notice = *r.Deadline
	}
	if typical.notice > 0 {
		event.Deadline = event.NoticeTime.Add(typical.notice)
	}
	event.Effect, event.Attributes = cmp.Or(r.Effect, typical.effect), typical.attributes
	for key, value := range r.Attributes {
		event.Attributes[key] = value
	}
	return event
}

func shapeOf(event engine.Event, effect engine.Effect, node *corev1.Node, s settings) shape {
	switch {
	case event.Type == engine.NodeExpiry:
		expiry := shape{engine.EffectTerminate, durationOr(s.Margin, time.Hour), map[string]string{
			"started": node.CreationTimestamp.UTC().Format(time.RFC3339), "bootID": node.Status.NodeInfo.BootID,
		}}
		if s.HardDeadline != nil && !*s.HardDeadline {
			expiry.notice = 0
		}
		return expiry
	case event.Type == engine.NodeCondition:
		attributes := map[string]string{"condition": "Ready", "status": "False", "reason": ""}
		if len(s.Conditions) > 0 {
			c := s.Conditions[0]
			attributes = map[string]string{"condition": c.Type, "status": c.Status, "reason": c.Reason}
		}
		return shape{engine.EffectNone, 0, attributes}
	case event.Type != engine.SpotInterruption && event.Type != engine.ScheduledMaintenance:
		// Only AWS has the other types.
	case event.Provider == "gce":
		return onGCE(event.Type, effect, s)
	case event.Provider == "azure":
		return onAzure(event, effect)
	}
	return onAWS(event, effect)
}

func onAWS(event engine.Event, effect engine.Effect) shape {
	s := shape{effect: cmp.Or(effect, engine.EffectTerminate), attributes: map[string]string{}}
	from := func(source, key, value string) {
		if event.Source == "" || event.Source == source {
			s.attributes[key] = value
		}
	}
	switch event.Type {
	case engine.SpotInterruption:
		if s.notice = 2 * time.Minute; effect == engine.EffectHibernate {
			// Hibernation begins at once.
			s.notice = time.Nanosecond
		}
		from("imds", "action", string(s.effect))
		from("imds", "time", event.NoticeTime.Add(s.notice).Format(time.RFC3339))
		from("sqs", "instance-action", string(s.effect))
	case engine.RebalanceRecommendation:
		s.effect = engine.EffectNone
		from("imds", "noticeTime", event.NoticeTime.Format(time.RFC3339))
	case engine.ScheduledMaintenance:
		s.effect, s.notice = cmp.Or(effect, engine.EffectStop), 14*24*time.Hour
		code, health := "instance-stop", "AWS_EC2_INSTANCE_STOP_SCHEDULED"
		if effect == engine.EffectReboot {
			code, health = "system-reboot", "AWS_EC2_SYSTEM_REBOOT_MAINTENANCE_SCHEDULED"
		}
		from("imds", "Code", code)
		from("imds", "State", "active")
		from("sqs", "eventTypeCode", health)
		from("sqs", "statusCode", "upcoming")
	case engine.LifecycleTerminate:
		from("imds", "targetLifecycleState", "Terminated")
		from("sqs", "LifecycleTransition", awsx.Terminating)
	case engine.LifecycleLaunch:
		s.effect = engine.EffectNone
		from("sqs", "LifecycleTransition", awsx.Launching)
	case engine.InstanceStateChange:
		if s.attributes["state"] = "shutting-down"; effect == engine.EffectStop {
			s.attributes["state"] = "stopping"
		}
	}
	return s
}

func onGCE(eventType engine.EventType, effect engine.Effect, s settings) shape {
	switch {
	case eventType == engine.SpotInterruption:
		return shape{engine.EffectTerminate, durationOr(s.PreemptionNotice, 30*time.Second), map[string]string{"preempted": "TRUE"}}
	case effect == engine.EffectMigrate:
		return shape{effect, time.Minute, map[string]string{"maintenanceEvent": "MIGRATE_ON_HOST_MAINTENANCE"}}
	}
	return shape{engine.EffectTerminate, durationOr(s.TerminationNotice, time.Minute), map[string]string{"maintenanceEvent": "TERMINATE_ON_HOST_MAINTENANCE"}}
}

func onAzure(event engine.Event, effect engine.Effect) shape {
	s, name := shape{effect: engine.EffectReboot, notice: 15 * time.Minute}, "Reboot"
	switch {
	case event.Type == engine.SpotInterruption:
		s.effect, s.notice, name = engine.EffectTerminate, 30*time.Second, "Preempt"
	case effect == engine.EffectMigrate:
		name = "Freeze"
	case effect == engine.EffectTerminate:
		s.notice, name = 5*time.Minute, "Terminate"
	}
	s.attributes = map[string]string{
		"EventType": name, "EventStatus": "Scheduled", "EventSource": "Platform", "ResourceType": "VirtualMachine", "Resources": event.InstanceID,
	}
	return s
}

func durationOr(text string, fallback time.Duration) time.Duration {
	if d, err := time.ParseDuration(text); err == nil && d > 0 {
		return d
	}
	return fallback
}
