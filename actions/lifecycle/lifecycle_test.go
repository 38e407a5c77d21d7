package lifecycle_test

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-dev/lastcall/actions/lifecycle"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/test/fakes/depstest"
	standin "github.com/lastcall-dev/lastcall/test/standin/aws"
)

// rig has the instance i-a being scaled in. It has no Kubernetes client, since hooks must not depend on the API server.
type rig struct {
	*testing.T
	cloud *standin.Cloud
	deps  *deps.Deps
	seen  *depstest.Seen
	// event is as an agent sees it, until fromQueue is called.
	event engine.Event
}

func withRig(t *testing.T, group standin.Group, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, cloud: standin.New()}
		group.Name, group.Instances = "workers", []string{"i-a"}
		r.cloud.AddGroup(group)
		r.deps, r.seen = depstest.New(t, nil)
		r.deps.AWS.Use(r.cloud.Config())
		r.cloud.Terminate("i-a")
		r.event = engine.Event{Type: engine.LifecycleTerminate, Provider: "aws", InstanceID: "i-a", NoticeTime: time.Now()}
		test(r)
	})
}

func hooks(timeout time.Duration, names ...string) (group standin.Group) {
	for _, name := range names {
		group.Hooks = append(group.Hooks, standin.Hook{Name: name, Timeout: timeout})
	}
	group.Hooks = append(group.Hooks, standin.Hook{Name: "launch", Transition: standin.Launching})
	return group
}

// fromQueue makes the event that of the first hook's message.
func (r *rig) fromQueue(hookNames ...string) {
	r.deps.AWS.SetQueue("", hookNames)
	first := r.cloud.Actions("i-a")[0]
	r.event.Group = "workers"
	r.event.Attributes = map[string]string{"LifecycleActionToken": first.Token, "LifecycleHookName": first.Hook, "AutoScalingGroupName": "workers"}
}

func (r *rig) step() *depstest.Step { return depstest.NewStep(r, r.event, engine.Node{Name: "a"}) }

// heartbeat runs the step for at most d, and reports whether it ended by itself.
func (r *rig) heartbeat(settings string, d time.Duration) bool {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.Context(), d)
	defer cancel()
	_, err := r.step().Run(ctx, lifecycle.Heartbeat(r.deps), settings)
	if err != nil && !errors.Is(err, context.DeadlineExceeded) {
		r.Fatal(err)
	}
	return err == nil
}

func (r *rig) complete(settings string) (string, error) {
	outputs, err := r.step().Run(r.Context(), lifecycle.Complete(r.deps), settings)
	return string(outputs), err
}

func (r *rig) wantState(want string) {
	r.Helper()
	if got := r.cloud.State("i-a"); got != want {
		r.Errorf("the instance is %s, want %s; its hooks: %+v", got, want, r.cloud.Actions("i-a"))
	}
}

func (r *rig) wantWarning(words ...string) {
	r.Helper()
	events := r.seen.Events()
	if len(events) != min(len(words), 1) {
		r.Fatalf("warnings: %v", events)
	}
	for _, word := range words {
		if !strings.Contains(events[0].Message, word) {
			r.Errorf("%q lacks %q", events[0].Message, word)
		}
	}
}

func TestOnlyOurHooksAreHeartbeatedAndCompleted(t *testing.T) {
	for title, c := range map[string]struct {
		hooks, sourceNames []string
		agent              bool
		settings, ours     string
		warning            []string
	}{
		"the only hook":           {hooks: []string{"a"}, ours: "a"},
		"the only hook, by agent": {hooks: []string{"a"}, agent: true, ours: "a"},
		"named by the source":     {hooks: []string{"a", "b"}, sourceNames: []string{"a"}, ours: "a"},
		"two named share one run": {hooks: []string{"a", "b", "c"}, sourceNames: []string{"a", "c", "elsewhere"}, ours: "ac"},
		"named by the step":       {hooks: []string{"a", "b"}, agent: true, settings: `{"hookNames":"b"}`, ours: "b"},
		"first notice is foreign": {hooks: []string{"a", "b"}, settings: `{"hookNames":"b"}`, ours: "b"},
		"several and none named":  {hooks: []string{"a", "b"}, warning: []string{"workers", "a, b", "hookNames"}},
		"group without a hook":    {agent: true, warning: []string{"no Auto Scaling group"}},
	} {
		t.Run(title, func(t *testing.T) {
			withRig(t, hooks(time.Hour, c.hooks...), func(r *rig) {
				if !c.agent {
					r.fromQueue(c.sourceNames...)
				}
				r.heartbeat(c.settings, time.Second)
				r.wantWarning(c.warning...)
				if _, err := r.complete(c.settings); err != nil {
					r.Fatal(err)
				}
				for _, a := range r.cloud.Actions("i-a") {
					if ours := strings.Contains(c.ours, a.Hook); ours != (a.Result == "CONTINUE") || ours != (len(a.Heartbeats) == 1) {
						r.Errorf("%+v", a)
					}
				}
			})
		})
	}
}

func TestActionThatIsAlreadyOverIsSuccess(t *testing.T) {
	withRig(t, hooks(time.Hour, "drain"), func(r *rig) {
		r.fromQueue()
		for _, want := range []string{`"completed":["drain"]`, `"over":["drain"]`} {
			if outputs, err := r.complete(`{"result":"ABANDON"}`); err != nil || !strings.Contains(outputs, want) {
				r.Errorf("got %s, %v", outputs, err)
			}
		}
		if result := r.cloud.Actions("i-a")[0].Result; result != "ABANDON" {
			r.Errorf("the result is %s", result)
		}
	})
}

func TestAgentThatIsAheadOfTheHookWaitsForIt(t *testing.T) {
	group := hooks(30*time.Second, "drain")
	group.DrainFor = time.Minute
	withRig(t, group, func(r *rig) {
		if _, err := r.complete(""); err == nil {
			r.Error("a hook that has not begun counts as over")
		}
		r.heartbeat("", 5*time.Minute)
		r.wantState("Terminating:Wait")
		if _, err := r.complete(""); err != nil {
			r.Error(err)
		}
		r.wantState("Terminated")
	})
}

func TestNamedHookNeedsNoLookUp(t *testing.T) {
	withRig(t, hooks(30*time.Second, "drain"), func(r *rig) {
		r.fromQueue("drain")
		r.cloud.Fail(standin.Fault{Action: "DescribeLifecycleHooks", Code: "Throttling"})
		r.heartbeat("", 2*time.Minute)
		if _, err := r.complete(""); err != nil || r.cloud.Actions("i-a")[0].Result != "CONTINUE" {
			r.Errorf("error %v, hook %+v", err, r.cloud.Actions("i-a"))
		}
	})
}

func TestDeniedCompletionNamesThePermission(t *testing.T) {
	withRig(t, hooks(time.Hour, "drain"), func(r *rig) {
		r.cloud.Fail(standin.Fault{Action: "CompleteLifecycleAction", Code: "AccessDenied"})
		_, err := r.complete("")
		if retry, _ := engine.Retryable(err); retry || !strings.Contains(err.Error(), "autoscaling:CompleteLifecycleAction") {
			r.Errorf("got %v", err)
		}
	})
}

func TestDrillsAndOtherEventsTouchNoHook(t *testing.T) {
	for _, edit := range []func(*engine.Event){
		func(e *engine.Event) { e.Drill = true },
		func(e *engine.Event) { e.Type = engine.SpotInterruption },
	} {
		withRig(t, hooks(time.Hour, "drain"), func(r *rig) {
			edit(&r.event)
			if _, err := r.complete(""); err != nil || !r.heartbeat("", time.Second) || r.cloud.Count("") > 0 {
				r.Errorf("error %v, calls %v", err, r.cloud.Calls(""))
			}
		})
	}
}

func TestPlansNameTheHookAndChangeNothing(t *testing.T) {
	withRig(t, hooks(time.Minute, "drain"), func(r *rig) {
		for want, action := range map[string]*engine.Action{"every 20s": lifecycle.Heartbeat(r.deps), "CONTINUE": lifecycle.Complete(r.deps)} {
			plan, err := action.Plan(r.Context(), r.step().Call, nil)
			if err != nil || !strings.Contains(plan.Summary, "drain of group workers") || !strings.Contains(plan.Details[0], want) {
				r.Errorf("got %+v, %v", plan, err)
			}
		}
		if a := r.cloud.Actions("i-a")[0]; a.Result != "" || len(a.Heartbeats) > 0 {
			r.Errorf("%+v", a)
		}
	})
}

func TestStepThatCannotTakeEffectFailsValidation(t *testing.T) {
	for _, c := range []struct {
		event                  engine.EventType
		source, settings, want string
	}{
		{engine.LifecycleTerminate, "sqs", "{}", ""},
		{engine.LifecycleTerminate, "imds", "{}", ""},
		{engine.LifecycleLaunch, "sqs", `{"groupTag":"cluster"}`, ""},
		{engine.LifecycleLaunch, "sqs", "{}", "groupTag"},
		{engine.LifecycleTerminate, "gce", "{}", "only on AWS"},
		{engine.SpotInterruption, "sqs", "{}", "no other event has a lifecycle hook"},
	} {
		at := engine.Placement{Events: []engine.EventType{c.event}, Sources: map[string]json.RawMessage{c.source: json.RawMessage(c.settings)}}
		if err := lifecycle.Complete(&deps.Deps{}).Fit(nil, at); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
