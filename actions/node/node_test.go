package node_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/actions/node"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/test/fakes/depstest"
	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
)

type world struct {
	*kubetest.Cluster
	t    *testing.T
	deps *deps.Deps
	seen *depstest.Seen
	step *depstest.Step
}

// scenario runs a test in virtual time, with a spot notice for the Node a.
func scenario(t *testing.T, name string, test func(*testing.T, *world)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			w := &world{Cluster: kubetest.New(), t: t}
			a := w.AddNode("a")
			w.deps, w.seen = depstest.New(t, w.Client())
			w.step = depstest.NewStep(t, engine.Event{Type: engine.SpotInterruption, InstanceID: "i-a", Deadline: time.Now().Add(time.Hour)}, record.NodeOf(a))
			test(t, w)
		})
	})
}

func (w *world) run(action func(*deps.Deps) *engine.Action, config string) (string, error) {
	synctest.Wait()
	outputs, err := w.step.Run(w.t.Context(), action(w.deps), config)
	return string(outputs), err
}

func (w *world) expect(action func(*deps.Deps) *engine.Action, config, want string) {
	w.t.Helper()
	if got, err := w.run(action, config); err != nil || got != want {
		w.t.Fatalf("got %s, %v; want %s", got, err, want)
	}
}

func TestCordon(t *testing.T) {
	scenario(t, "is measured once", func(t *testing.T, w *world) {
		w.expect(node.Cordon, `{}`, `{"changed":true}`)
		w.expect(node.Cordon, `{}`, `{"changed":false}`)
		if !w.Node("a").Spec.Unschedulable || w.seen.Count("cordoned") != 1 {
			t.Errorf("spec %+v, measured %d times", w.Node("a").Spec, w.seen.Count("cordoned"))
		}
	})
	scenario(t, "is retried after an outage", func(t *testing.T, w *world) {
		w.Outage()
		_, err := w.run(node.Cordon, `{}`)
		if retry, _ := engine.Retryable(err); err == nil || !retry || w.seen.Count("cordoned") > 0 {
			t.Errorf("got %v", err)
		}
	})
	scenario(t, "warns of a launch pipeline", func(t *testing.T, w *world) {
		faults := engine.FieldErrors(node.Cordon(w.deps).Fit(nil, engine.Placement{Events: []engine.EventType{engine.LifecycleLaunch}}))
		if len(faults) != 1 || !faults[0].Warning {
			t.Errorf("got %+v", faults)
		}
	})
}

func TestTaintIsAddedOnce(t *testing.T) {
	for config, want := range map[string]string{
		`{}`: "lastcall.dev/spot-interruption:NoSchedule",
		`{"key":"example.com/off","value":"soon","effect":"NoExecute"}`: "example.com/off=soon:NoExecute",
		`{"key":"at","value":"2026-01-02T03:04:05Z","sanitize":true}`:   "at=2026-01-02T03-04-05Z:NoSchedule",
	} {
		scenario(t, want, func(t *testing.T, w *world) {
			w.expect(node.Taint, config, `{"changed":true}`)
			w.expect(node.Taint, config, `{"changed":false}`)
			if taints := w.Node("a").Spec.Taints; len(taints) != 1 || taints[0].ToString() != want {
				t.Errorf("got %+v", taints)
			}
		})
	}
}

func TestSanitizedTextIsAValidLabel(t *testing.T) {
	for text, want := range map[string]string{
		"plain":                        "plain",
		`(café: \"closed\"\n)`:         "caf-closed",
		"日本":                           "",
		strings.Repeat("x", 62) + " y": strings.Repeat("x", 62),
	} {
		scenario(t, want, func(t *testing.T, w *world) {
			w.expect(node.Label, `{"labels":{"why":"`+text+`"},"sanitize":true}`, `{"changed":true}`)
			if got, set := w.Node("a").Labels["why"]; !set || got != want {
				t.Errorf("got %q", got)
			}
		})
	}
}

func TestInvalidTextIsRefusedForGood(t *testing.T) {
	for _, test := range []struct {
		action       func(*deps.Deps) *engine.Action
		config, want string
	}{
		{node.Label, `{"labels":{"at":"12:00"}}`, "set sanitize: true"},
		{node.Label, `{"labels":{"a b":"c"},"sanitize":true}`, `"a b" is not a valid key`},
		{node.Label, `{}`, "labels"},
		{node.Taint, `{"value":"arn:aws"}`, `"arn:aws" is not a valid value`},
		{node.Taint, `{"key":"a/b/c"}`, "not a valid key"},
		{node.Taint, `{"effect":"Never"}`, "NoSchedule"},
		{node.Ready, `{"startupTaints":["a=b:NoSchedule"]}`, "not a valid key"},
		{node.Ready, `{"selector":"a in"}`, "selector"},
	} {
		scenario(t, test.config, func(t *testing.T, w *world) {
			_, err := w.run(test.action, test.config)
			if retry, _ := engine.Retryable(err); retry || !strings.Contains(err.Error(), test.want) || len(w.Requests("patch")) > 0 {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestNodeReady(t *testing.T) {
	for config, want := range map[string]time.Duration{
		`{}`:                          2 * time.Minute,
		`{"startupTaints":["cni"]}`:   3 * time.Minute,
		`{"selector":"driver=there"}`: 4 * time.Minute,
	} {
		scenario(t, "waits for a late Node with "+config, func(t *testing.T, w *world) {
			w.step.Call.Event.InstanceID = "i-late"
			start := time.Now()
			for i, change := range []func(){
				func() {
					w.AddNode("late", func(n *corev1.Node) {
						n.Status.Conditions, n.Spec.Taints = nil, []corev1.Taint{{Key: "cni", Effect: corev1.TaintEffectNoSchedule}}
					})
				},
				func() { w.SetCondition("late", corev1.NodeReady, corev1.ConditionTrue) },
				func() { kubetest.Edit(w.Cluster, "", "late", func(n *corev1.Node) { n.Spec.Taints = nil }) },
				func() { kubetest.Edit(w.Cluster, "", "late", func(n *corev1.Node) { n.Labels["driver"] = "there" }) },
			} {
				time.AfterFunc(time.Duration(i+1)*time.Minute, change)
			}
			w.expect(node.Ready, config, `{"node":"late"}`)
			if took := time.Since(start); took != want {
				t.Errorf("took %s, want %s", took, want)
			}
		})
	}
	scenario(t, "does not wait for a warm pool", func(_ *testing.T, w *world) {
		w.step.Call.Event = engine.Event{InstanceID: "i-warm", Attributes: map[string]string{"Destination": "WarmPool"}}
		w.expect(node.Ready, `{}`, `{"node":""}`)
	})
	scenario(t, "says what it lacked when time is up", func(t *testing.T, w *world) {
		w.KillNode("a")
		if _, err := w.run(node.Ready, `{}`); !errors.Is(err, engine.ErrTimeout) || !strings.Contains(err.Error(), "a is not Ready") {
			t.Errorf("got %v", err)
		}
	})
}

func TestNodeDelete(t *testing.T) {
	scenario(t, "can be repeated", func(_ *testing.T, w *world) {
		w.expect(node.Delete, `{}`, `{"deleted":true}`)
		w.expect(node.Delete, `{}`, `{"deleted":false}`)
	})
	scenario(t, "spares a successor", func(t *testing.T, w *world) {
		w.Remove(w.Node("a"))
		w.AddNode("a")
		w.expect(node.Delete, `{}`, `{"deleted":false}`)
		if w.Node("a") == nil {
			t.Error("the successor is gone")
		}
	})
	scenario(t, "warns that Karpenter ends the instance", func(t *testing.T, w *world) {
		w.step.Call.Node.Labels = map[string]string{"karpenter.sh/nodepool": "default"}
		if plan, err := node.Delete(w.deps).Plan(t.Context(), w.step.Call, nil); err != nil || len(plan.Warnings) != 1 {
			t.Errorf("got %+v, %v", plan, err)
		}
	})
	scenario(t, "names a missing permission", func(t *testing.T, w *world) {
		w.Fail("delete", kubetest.Status(http.StatusForbidden))
		_, err := w.run(node.Delete, `{}`)
		if retry, _ := engine.Retryable(err); retry || !strings.Contains(err.Error(), "delete on nodes") {
			t.Errorf("got %v", err)
		}
	})
}

func TestPlansWriteNothing(t *testing.T) {
	for want, action := range map[string]func(*deps.Deps) *engine.Action{
		"cordon a": node.Cordon, "taint a with lastcall.dev/spot-interruption:NoSchedule": node.Taint,
		"go on at once: the Node is Ready": node.Ready, "delete the Node a": node.Delete,
	} {
		scenario(t, want, func(t *testing.T, w *world) {
			plan, err := action(w.deps).Plan(t.Context(), w.step.Call, nil)
			if err != nil || plan.Summary != want || len(w.Requests("patch"))+len(w.Requests("delete")) > 0 {
				t.Errorf("got %+v, %v after %v", plan, err, w.Requests(""))
			}
		})
	}
}
