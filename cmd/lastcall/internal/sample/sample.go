// Package sample makes up the event that a provider would send for a node, for plans and drills.
package sample

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/awsx"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/pipelines"
)

// Event is a typical event of its type for the node's cloud, as the source would
// report it. Without a source it has the attributes of all the built-in ones that might.
func (r Request) Event(builtin []*engine.SourceType, node *corev1.Node, source pipelines.Source, now time.Time) engine.Event {
	in := kube.InstanceOf(node)
	event := engine.Event{
		Type: r.Type, Effect: r.Effect, Provider: in.Provider, InstanceID: in.ID, Region: in.Region, Zone: in.Zone, Group: in.Group,
		Description: fmt.Sprintf("a made-up %s event", r.Type), NoticeTime: now.UTC(), Attributes: map[string]string{},
	}
	sources := emitting(builtin, r.Type, in.Provider)
	if source.Type != nil {
		event.Source, sources = source.Type.Name, []*engine.SourceType{source.Type}
	} else if len(sources) == 0 {
		sources = emitting(builtin, r.Type, awsx.Provider)
	}
	for _, s := range sources {
		s.Sample(source.Settings, &event, record.NodeOf(node))
	}
	if r.Deadline != nil {
		if event.Deadline = (time.Time{}); *r.Deadline > 0 {
			event.Deadline = event.NoticeTime.Add(*r.Deadline)
		}
	}
	event.Effect = cmp.Or(event.Effect, r.Type.Properties().Effect)
	maps.Copy(event.Attributes, r.Attributes)
	return event
}

func emitting(sources []*engine.SourceType, eventType engine.EventType, provider string) []*engine.SourceType {
	return slices.DeleteFunc(slices.Clone(sources), func(s *engine.SourceType) bool {
		// One that takes whatever it is sent has no typical event.
		return !slices.Contains(s.Events, eventType) || s.DeclaredEvents || s.Provider != "" && s.Provider != provider
	})
}
