package awsx

import (
	"cmp"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
)

// Fit refuses an AWS-only action in the agent of another cloud.
func Fit(action string, at engine.Placement) error {
	for source := range at.Sources {
		if source == "gce" || source == "azure" {
			return engine.Invalid("", "%s works only on AWS, and no source here is on AWS", action)
		}
	}
	return nil
}

// The kinds of resource to which a permission can be limited.
const (
	Queue        = "queue"
	Group        = "group"
	LoadBalancer = "load balancer"
)

// Allow is the permission for some IAM actions. An empty resource is for those that cannot be limited to one.
func Allow(resource string, actions ...string) engine.Permission {
	return engine.Permission{API: "AWS", Resource: resource, Verbs: actions}
}

// Sample gives a made-up event the effect and the notice that it would have on EC2.
func Sample(event *engine.Event) {
	switch event.Effect = cmp.Or(event.Effect, event.Type.Properties().Effect); {
	case event.Type == engine.ScheduledMaintenance:
		event.Deadline = event.NoticeTime.Add(14 * 24 * time.Hour)
	case event.Type == engine.SpotInterruption && event.Effect == engine.EffectHibernate:
		// Hibernation begins at once.
		event.Deadline = event.NoticeTime.Add(time.Nanosecond)
	case event.Type == engine.SpotInterruption:
		event.Deadline = event.NoticeTime.Add(2 * time.Minute)
	}
}
