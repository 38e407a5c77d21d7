package elb_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/actions/elb"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/test/fakes/depstest"
	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
	standin "github.com/lastcall-dev/lastcall/test/standin/aws"
)

type options = standin.BalancerOptions

type rig struct {
	*testing.T
	cloud   *standin.Cloud
	cluster *kubetest.Cluster
	action  *engine.Action
	seen    *depstest.Seen
}

func withRig(t *testing.T, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, cloud: standin.New(), cluster: kubetest.New()}
		d, seen := depstest.New(t, r.cluster.Client())
		d.AWS.Use(r.cloud.Config())
		r.action, r.seen = elb.Deregister(d), seen
		test(r)
	})
}

// node adds the Node of the instance i-NAME, and returns a step for it.
func (r *rig) node(name string) *depstest.Step {
	node := r.cluster.AddNode(name)
	synctest.Wait()
	event := engine.Event{Type: engine.LifecycleTerminate, Provider: "aws", InstanceID: "i-" + name}
	return depstest.NewStep(r, event, engine.Node{Name: name, UID: string(node.UID), ProviderID: node.Spec.ProviderID, Created: time.Now()})
}

func (r *rig) balancer(o options, ids ...string) *standin.Balancer {
	b := r.cloud.AddBalancer(o)
	for _, id := range ids {
		b.Register(id)
	}
	return b
}

// run makes the step's first attempt, and returns its outputs and how long it took.
func (r *rig) run(step *depstest.Step, settings string) (string, time.Duration) {
	r.Helper()
	step.Call.Started = time.Now()
	outputs, err := step.Run(r.Context(), r.action, settings)
	if err != nil {
		r.Error(err)
	}
	return string(outputs), time.Since(step.Call.Started)
}

func (r *rig) undo(step *depstest.Step, settings string) {
	r.Helper()
	if err := r.action.Undo(r.Context(), step.Call, json.RawMessage(settings)); err != nil {
		r.Error(err)
	}
}

func (r *rig) want(b *standin.Balancer, want string) {
	r.Helper()
	var got []string
	for _, t := range b.Targets("") {
		got = append(got, fmt.Sprintf("%s:%d %s", t.ID, t.Port, t.State))
	}
	if strings.Join(got, ", ") != want {
		r.Errorf("%s has %q, want %q", b.Name, got, want)
	}
}

func (r *rig) labelled(name string) bool {
	return r.cluster.Node(name).Labels[corev1.LabelNodeExcludeBalancers] == "true"
}

func TestInstanceIsLabelledThenRemovedOnEveryPortAndWaitedFor(t *testing.T) {
	withRig(t, func(r *rig) {
		group := r.balancer(options{Name: "web", Delay: 30 * time.Second}, "i-b")
		group.Register("i-a", 80, 8080)
		classic := r.balancer(options{Name: "old", Classic: true, Delay: time.Minute}, "i-a", "i-b")
		sick := r.balancer(options{Name: "sick", Classic: true}, "i-a")
		sick.Sicken("i-a")
		step := r.node("a")
		r.cloud.OnCall(func(call standin.Call) {
			if !r.labelled("a") {
				r.Errorf("%s came before the label", call.Action)
			}
		})
		outputs, took := r.run(step, "")
		if outputs != `{"balancers":3,"targets":4,"drained":true}` || took < time.Minute || took > 65*time.Second {
			r.Errorf("%s after %s", outputs, took)
		}
		r.want(group, "i-b:80 healthy")
		r.want(classic, "i-b:0 healthy")
		r.want(sick, "")
	})
}

func TestUndoRegistersOnlyWhatTheStepRemoved(t *testing.T) {
	withRig(t, func(r *rig) {
		group := r.balancer(options{Name: "web", Delay: time.Hour})
		group.Register("i-a", 8080)
		classic := r.balancer(options{Name: "old", Classic: true, Delay: time.Hour}, "i-a")
		other, deleted := r.balancer(options{Name: "other"}), r.balancer(options{Name: "deleted"}, "i-a")
		step := r.node("a")
		r.cloud.OnCall(func(call standin.Call) {
			if strings.HasPrefix(call.Action, "Deregister") && len(step.Recall()) == 0 {
				r.Error("deregistered before the undo was recorded")
			}
		})
		// A resumed step finds its targets draining, and must not forget them.
		for range 2 {
			if _, took := r.run(step, `{"wait":false}`); took > time.Second {
				r.Errorf("took %s", took)
			}
			r.want(group, "i-a:8080 draining")
			time.Sleep(time.Minute)
		}
		deleted.Delete()
		r.undo(step, "")
		r.want(group, "i-a:8080 healthy")
		r.want(classic, "i-a:0 healthy")
		r.want(other, "")
	})
}

func TestTargetThatReturnsIsRemovedAgain(t *testing.T) {
	withRig(t, func(r *rig) {
		quick := r.balancer(options{Name: "quick", Delay: time.Second}, "i-a")
		slow := r.balancer(options{Name: "slow", Classic: true, Delay: 30 * time.Second}, "i-a")
		time.AfterFunc(10*time.Second, func() { quick.Register("i-a", 81); slow.Register("i-a") })
		if _, took := r.run(r.node("a"), ""); took < 40*time.Second {
			r.Errorf("took %s", took)
		}
		r.want(quick, "")
		r.want(slow, "")
	})
}

func TestWaitGivesWayWhenItsTimeIsUp(t *testing.T) {
	withRig(t, func(r *rig) {
		r.balancer(options{Name: "web", Delay: time.Hour}, "i-a")
		step, limit := r.node("a"), time.Now().Add(time.Minute)
		step.Move(limit, limit)
		outputs, err := step.Run(r.Context(), r.action, "")
		if !errors.Is(err, engine.ErrTimeout) || !time.Now().Equal(limit) || string(outputs) != `{"balancers":1,"targets":1,"drained":false}` {
			r.Errorf("%s, %v at %s", outputs, err, time.Now())
		}
	})
}

func TestScopeLimitsWhatIsTouched(t *testing.T) {
	for settings, want := range map[string]string{
		`{}`:                                         "prod test bare classic",
		`{"tags":{"cluster":"prod"}}`:                "prod classic",
		`{"tags":{"cluster":""}}`:                    "prod test classic",
		`{"tags":{"cluster":"prod","tier":""}}`:      "",
		`{"arns":"GROUP"}`:                           "bare",
		`{"arns":"BALANCER"}`:                        "bare",
		`{"classicNames":"classic"}`:                 "classic",
		`{"types":"target-group"}`:                   "prod test bare",
		`{"arns":"GROUP","tags":{"cluster":"test"}}`: "test bare",
	} {
		withRig(t, func(r *rig) {
			prod := map[string]string{"cluster": "prod"}
			all := []*standin.Balancer{
				r.balancer(options{Name: "prod", Tags: prod}, "i-a"),
				r.balancer(options{Name: "test", Tags: map[string]string{"cluster": "test"}}, "i-a"),
				r.balancer(options{Name: "bare"}, "i-a"),
				r.balancer(options{Name: "classic", Classic: true, Tags: prod}, "i-a"),
			}
			r.run(r.node("a"), strings.NewReplacer("GROUP", all[2].ARN, "BALANCER", all[2].LoadBalancerARN).Replace(settings))
			var left []string
			for _, b := range all {
				if len(b.Targets("i-a")) == 0 {
					left = append(left, b.Name)
				}
			}
			if got := strings.Join(left, " "); got != want {
				r.Errorf("%s: left %q, want %q", settings, got, want)
			}
		})
	}
}

func TestPodAddressesAreRemovedOnlyWhileTheyAreThisNodes(t *testing.T) {
	withRig(t, func(r *rig) {
		step := r.node("a")
		pod := func(node, name, address string, phase corev1.PodPhase) *corev1.Pod {
			return r.cluster.AddPod(node, name, func(p *corev1.Pod) { p.Status.PodIP, p.Status.Phase = address, phase })
		}
		pod("a", "stays", "10.0.0.1", corev1.PodRunning)
		leaves := pod("a", "leaves", "10.0.0.2", corev1.PodRunning)
		pod("a", "done", "10.0.0.3", corev1.PodSucceeded)
		group := r.balancer(options{Name: "pods", IP: true, Delay: 20 * time.Second}, "10.0.0.1", "10.0.0.2", "10.0.0.3")
		time.AfterFunc(10*time.Second, func() {
			r.cluster.Remove(leaves)
			group.Register("10.0.0.2", 81)
		})
		settings := fmt.Sprintf(`{"podIPs":true,"arns":%q}`, group.ARN)
		r.run(step, settings)
		r.want(group, "10.0.0.3:80 healthy, 10.0.0.2:81 healthy")
		r.undo(step, settings)
		r.want(group, "10.0.0.3:80 healthy, 10.0.0.2:81 healthy, 10.0.0.1:80 healthy")
	})
}

func TestOneFaultDoesNotKeepTrafficComingFromElsewhere(t *testing.T) {
	for want, c := range map[string]struct {
		inject func(*rig)
		retry  bool
	}{
		"elasticloadbalancing:DescribeLoadBalancers": {inject: func(r *rig) { r.cloud.Fail(standin.Fault{Action: "elb", Code: "AccessDenied"}) }},
		"Throttling":         {func(r *rig) { r.cloud.Fail(standin.Fault{Action: "elb", Code: "Throttling"}) }, true},
		"labelling the Node": {func(r *rig) { r.cluster.Delay("patch nodes", kubetest.Forever) }, true},
	} {
		withRig(t, func(r *rig) {
			group, step := r.balancer(options{Name: "web"}, "i-a"), r.node("a")
			c.inject(r)
			_, err := step.Run(r.Context(), r.action, "")
			if retry, _ := engine.Retryable(err); err == nil || retry != c.retry || !strings.Contains(err.Error(), want) {
				r.Errorf("got %v, want %q", err, want)
			}
			r.want(group, "")
		})
	}
}

func TestPlanListsRegistrationsAndChangesNothing(t *testing.T) {
	withRig(t, func(r *rig) {
		group := r.balancer(options{Name: "web"}, "i-a")
		plan, err := r.action.Plan(r.Context(), r.node("a").Call, json.RawMessage(fmt.Sprintf(`{"arns":%q,"classicNames":"typo"}`, group.ARN)))
		if err != nil || fmt.Sprint(plan.Details) != "[target group web: i-a port 80]" || !strings.Contains(fmt.Sprint(plan.Warnings), "typo") || r.labelled("a") {
			r.Errorf("got %+v, %v", plan, err)
		}
		r.want(group, "i-a:80 healthy")
	})
}

func TestBadSettingsAreNamedAndAnUnscopedAgentIsWarned(t *testing.T) {
	action := elb.Deregister(&deps.Deps{})
	for settings, want := range map[string]string{
		`{"arns":"web"}`:  "arns.0",
		`{"podIPs":true}`: "podIPs",
		`{"types":[]}`:    "types",
		`{"types":"target-group","classicNames":"old"}`: "types",
		`{"refreshRate":20}`:                            "refreshRate",
	} {
		if err := action.Validate(context.Background(), json.RawMessage(settings)); err == nil || !strings.HasPrefix(err.Error(), want+": ") {
			t.Errorf("%s: got %v", settings, err)
		}
	}
	agent := engine.Placement{Role: engine.Agent, Sources: map[string]json.RawMessage{"imds": nil}}
	if faults := engine.FieldErrors(action.Fit(nil, agent)); len(faults) != 1 || !faults[0].Warning {
		t.Errorf("unscoped: %v", faults)
	}
	if err := action.Fit(json.RawMessage(`{"tags":{"a":"b"}}`), agent); err != nil {
		t.Errorf("scoped: %v", err)
	}
}

func TestUnhealthyDrainingTargetIsDeregisteredAndWaitedFor(t *testing.T) {
	withRig(t, func(r *rig) {
		group := r.balancer(options{Name: "tcp", KeepsUnhealthy: true, Delay: 30 * time.Second}, "i-a")
		group.Sicken("i-a")
		if outputs, took := r.run(r.node("a"), ""); took < 30*time.Second || took > time.Minute {
			r.Errorf("%s after %s", outputs, took)
		}
		r.want(group, "")
	})
}

func TestAddressOutsideTheVPCIsRegisteredAgainWithItsZone(t *testing.T) {
	withRig(t, func(r *rig) {
		step := r.node("a")
		r.cluster.AddPod("a", "web", func(p *corev1.Pod) { p.Status.PodIP = "100.64.0.1" })
		group := r.balancer(options{Name: "pods", IP: true, Zone: "all"}, "100.64.0.1")
		settings := fmt.Sprintf(`{"podIPs":true,"arns":%q}`, group.ARN)
		r.run(step, settings)
		r.want(group, "")
		r.undo(step, settings)
		r.want(group, "100.64.0.1:80 healthy")
	})
}

func TestGroupThatWouldReplaceADeregisteredInstanceIsWarnedOf(t *testing.T) {
	for check, warnings := range map[string]int{"EC2": 0, "ELB": 1} {
		withRig(t, func(r *rig) {
			r.cloud.AddGroup(standin.Group{Name: "workers", Instances: []string{"i-a"}, HealthCheck: check})
			r.balancer(options{Name: "web"}, "i-a")
			step := r.node("a")
			step.Call.Event.Type, step.Call.Event.Effect = engine.ScheduledMaintenance, engine.EffectReboot
			r.run(step, "")
			if events := r.seen.Events(); len(events) != warnings || warnings > 0 && events[0].Reason != "InstanceMayBeReplaced" {
				r.Errorf("with %s health checks the Events are %v", check, events)
			}
		})
	}
}
