package lifecycle_test

import (
	"testing"
	"time"

	"github.com/lastcall-dev/lastcall/actions/lifecycle"
	"github.com/lastcall-dev/lastcall/engine"
)

func TestDeadlineIsNoLaterThanTheHookLetsGo(t *testing.T) {
	for title, c := range map[string]struct {
		hooks    []string
		beats    bool
		settings string
		want     time.Duration
	}{
		"without heartbeats":     {[]string{"a"}, false, "", time.Minute},
		"with heartbeats":        {[]string{"a"}, true, "", 100 * time.Minute},
		"until":                  {[]string{"a"}, true, `{"until":"10m"}`, 10*time.Minute + 40*time.Second},
		"several and none named": {[]string{"a", "b"}, true, "", time.Minute},
	} {
		t.Run(title, func(t *testing.T) {
			withRig(t, hooks(time.Minute, c.hooks...), func(r *rig) {
				pipeline := &engine.Pipeline{}
				if action := lifecycle.Heartbeat(r.deps); c.beats {
					pipeline.Steps = []engine.Step{{Action: action, With: func(engine.Scope) (engine.Settings, error) {
						normalized, err := action.Config.Normalize([]byte(c.settings))
						return engine.Settings{JSON: normalized}, err
					}}}
				}
				time.Sleep(5 * time.Second)
				event, err := lifecycle.Resolver(r.deps)(r.Context(), r.event, pipeline)
				if got := event.Deadline.Sub(r.event.NoticeTime); err != nil || got != c.want || event.Group != "workers" {
					r.Fatalf("a deadline after %s in %+v, error %v", got, event, err)
				}
				if r.event.Attributes = event.Attributes; c.beats {
					r.heartbeat(c.settings, 2*time.Hour)
				}
				time.Sleep(2 * time.Hour)
				if ended := r.cloud.Actions("i-a")[0].Ended; ended.Before(event.Deadline) || ended.Sub(event.Deadline) > 20*time.Second {
					r.Errorf("the hook let go at %s, and the deadline was %s", ended, event.Deadline)
				}
			})
		})
	}
}

func TestOtherEventsAreLookedUpOnlyForConcurrency(t *testing.T) {
	limited := &engine.Pipeline{Concurrency: &engine.Concurrency{Limit: 1}}
	for title, c := range map[string]struct {
		event    engine.Event
		pipeline *engine.Pipeline
		group    string
		calls    int
	}{
		"spot":           {engine.Event{Type: engine.SpotInterruption, Provider: "aws"}, &engine.Pipeline{}, "", 0},
		"limited":        {engine.Event{Type: engine.NodeExpiry, Provider: "aws"}, limited, "workers", 1},
		"group is known": {engine.Event{Type: engine.NodeExpiry, Provider: "aws", Group: "given"}, limited, "given", 0},
		"another cloud":  {engine.Event{Type: engine.NodeExpiry, Provider: "gce"}, limited, "", 0},
		"drill":          {engine.Event{Type: engine.LifecycleTerminate, Provider: "aws", Drill: true}, limited, "workers", 1},
	} {
		withRig(t, hooks(time.Minute, "drain"), func(r *rig) {
			c.event.InstanceID, c.event.Deadline = "i-a", time.Now().Add(time.Hour)
			got, err := lifecycle.Resolver(r.deps)(r.Context(), c.event, c.pipeline)
			if err != nil || got.Group != c.group || !got.Deadline.Equal(c.event.Deadline) || r.cloud.Count("") != c.calls {
				r.Errorf("%s: got %+v and %v after %d calls", title, got, err, r.cloud.Count(""))
			}
		})
	}
}
