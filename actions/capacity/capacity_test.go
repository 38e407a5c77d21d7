package capacity_test

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/lastcall-dev/lastcall/actions/capacity"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/test/fakes/depstest"
	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
)

const (
	found    = `{"found":true,"pods":1,"missing":0}`
	notFound = `{"found":false,"pods":1,"missing":1}`
)

func TestRoomCountsOnlyOnAReadyNodeThatStays(t *testing.T) {
	removing := func(taint string) func(*world) {
		return func(w *world) {
			kubetest.Edit(w.Cluster, "", "b", func(n *corev1.Node) {
				n.Spec.Taints = []corev1.Taint{{Key: taint, Effect: corev1.TaintEffectNoSchedule}}
			})
			w.scheduleAfter(time.Second, "b")
		}
	}
	for name, arrange := range map[string]func(*world){
		"no room at first":  func(*world) {},
		"room on this node": func(w *world) { w.scheduleAfter(time.Second, "a") },
		"room on a node with a notice": func(w *world) {
			w.deps.Editor = notified{}
			w.scheduleAfter(time.Second, "b")
		},
		"room on a node that is then cordoned": func(w *world) {
			w.KillNode("b")
			w.scheduleAfter(time.Second, "b")
			time.AfterFunc(2*time.Second, func() { kubetest.Edit(w.Cluster, "", "b", func(n *corev1.Node) { n.Spec.Unschedulable = true }) })
		},
		"room on a node that cluster-autoscaler removes": removing("ToBeDeletedByClusterAutoscaler"),
		"room on a node that Karpenter removes":          removing("karpenter.sh/disrupted"),
		"a preempted placeholder":                        func(w *world) { time.AfterFunc(time.Second, func() { w.Remove(w.placeholders()[0]) }) },
		"an outage":                                      func(w *world) { time.AfterFunc(20*time.Second, w.Outage()) },
	} {
		scenario(t, name, func(_ *testing.T, w *world) {
			arrange(w)
			w.AddNode("new", func(n *corev1.Node) { n.Status.Conditions = nil })
			w.scheduleAfter(time.Minute, "new")
			time.AfterFunc(90*time.Second, func() { w.SetCondition("new", corev1.NodeReady, corev1.ConditionTrue) })
			w.expect(`{}`, 90*time.Second, found)
		})
	}
}

func TestOnlyPodsThatComeBackElsewhereNeedRoom(t *testing.T) {
	scenario(t, "one of six", func(t *testing.T, w *world) {
		w.AddPod("a", "bare")
		w.AddPod("a", "logs", kubetest.OwnedBy("DaemonSet", "logs"))
		w.AddPod("a", "done", kubetest.OwnedBy("Job", "done"), func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded })
		w.AddPod("a", "skipped", kubetest.OwnedBy("Job", "skipped"), kubetest.InNamespace("batch"))
		w.AddPod("a", "pinned", kubetest.OwnedBy("Job", "pinned"), func(p *corev1.Pod) {
			p.Spec.Affinity = nodeAffinity(corev1.LabelHostname, "a")
		})
		const config = `{"skip":[{"namespaces":["batch"]}]}`
		plan, err := capacity.New(w.deps).Plan(t.Context(), w.step.Call, []byte(config))
		if err != nil || len(plan.Details) != 1 || !strings.HasPrefix(plan.Details[0], "default/web") || len(w.placeholders()) > 0 {
			t.Errorf("planned %+v, %v", plan, err)
		}
		w.scheduleAfter(time.Second, "b")
		w.expect(config, time.Second, found)
	})
}

func TestNoPlaceholderIsLeftBehind(t *testing.T) {
	scenario(t, "after maxWait", func(_ *testing.T, w *world) { w.expect(`{}`, 5*time.Minute, notFound) })
	scenario(t, "when the drain has to start", func(t *testing.T, w *world) {
		w.step.Move(time.Now().Add(time.Minute), time.Time{})
		if _, err := w.attempt(t.Context(), `{}`); !errors.Is(err, engine.ErrTimeout) || len(w.placeholders()) > 0 {
			t.Errorf("got %v, leaving %d", err, len(w.placeholders()))
		}
	})
	scenario(t, "after a crash and a resume", func(t *testing.T, w *world) {
		w.crash()
		w.scheduleAfter(time.Second, "b")
		w.expect(`{}`, time.Second, found)
		if made := len(w.Requests("create")); made != 1 {
			t.Errorf("%d placeholders were made", made)
		}
	})
	scenario(t, "after a failed removal", func(t *testing.T, w *world) {
		w.scheduleAfter(time.Second, "b")
		restore := w.Fail("delete", kubetest.Status(http.StatusInternalServerError))
		if _, err := w.attempt(t.Context(), `{}`); err == nil {
			t.Fatal("the failure was hidden")
		}
		restore()
		w.KillNode("b")
		w.expect(`{}`, 0, found)
	})
	scenario(t, "after a crash and a withdrawal", func(t *testing.T, w *world) {
		w.crash()
		if err := capacity.New(w.deps).Undo(t.Context(), w.step.Call, nil); err != nil || len(w.placeholders()) > 0 {
			t.Errorf("got %v, leaving %d", err, len(w.placeholders()))
		}
	})
	scenario(t, "if the run is never resumed", func(t *testing.T, w *world) {
		w.crash()
		depstest.Go(t, func(ctx context.Context) { capacity.New(w.deps).Warm(ctx, nil) })
		if time.Sleep(6 * time.Minute); len(w.placeholders()) == 0 {
			t.Error("it was removed while its step could be waiting")
		}
		if time.Sleep(6 * time.Minute); len(w.placeholders()) > 0 {
			t.Error("it was left behind")
		}
	})
}

func TestRefusals(t *testing.T) {
	scenario(t, "a missing PriorityClass is a warning", func(t *testing.T, w *world) {
		w.Intercept(func(_ context.Context, r kubetest.Request) error {
			if bytes.Contains(r.Body, []byte("priorityClassName")) {
				return apierrors.NewForbidden(corev1.Resource("pods"), "", errors.New("no PriorityClass with name lastcall-placeholder was found"))
			}
			return nil
		})
		w.scheduleAfter(time.Second, "b")
		w.expect(`{}`, time.Second, found)
		if events := w.seen.Events(); len(events) != 1 || events[0].Reason != "NoPriorityClass" {
			t.Errorf("got %+v", events)
		}
	})
	scenario(t, "a missing permission fails at once", func(t *testing.T, w *world) {
		w.Fail("create", kubetest.Status(http.StatusForbidden))
		_, err := w.attempt(t.Context(), `{}`)
		if retry, _ := engine.Retryable(err); retry || !strings.Contains(err.Error(), "in the namespace lastcall") {
			t.Errorf("got %v", err)
		}
	})
	scenario(t, "placeholders that keep vanishing are not made for ever", func(t *testing.T, w *world) {
		for i := range 100 {
			time.AfterFunc(time.Duration(i+1)*time.Second, func() {
				for _, pod := range w.placeholders() {
					w.Remove(pod)
				}
			})
		}
		w.expect(`{}`, 5*time.Minute, notFound)
		if made := len(w.Requests("create")); made > 25 {
			t.Errorf("%d were made", made)
		}
	})
	for config, want := range map[string]string{
		`{"maxWait":"0s"}`: "maxWait", `{"namespace":"A b"}`: "namespace", `{"priorityClass":"A b"}`: "priorityClass", `{"skip":[{}]}`: "every pod",
	} {
		scenario(t, config, func(t *testing.T, w *world) {
			if err := capacity.New(w.deps).Validate(t.Context(), []byte(config)); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v", err)
			}
		})
	}
}
