//go:build linux && nodes

package nodes_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/placement"
	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
	"github.com/lastcall-dev/lastcall/test/internal/nodelab"
)

const sec = time.Second

func TestStandInKubeletsStopPodsAsTheRealOneDoes(t *testing.T) {
	r := newRig(t)
	cases := []struct {
		lab.PodSpec
		grace, secondGrace int64
	}{
		{PodSpec: lab.PodSpec{Name: "prompt"}, grace: 7},
		{PodSpec: lab.PodSpec{Name: "stubborn", StopTime: lab.Forever}, grace: 7},
		{PodSpec: lab.PodSpec{Name: "least-grace", StopTime: lab.Forever}, grace: 1},
		{PodSpec: lab.PodSpec{Name: "deleted-again", StopTime: lab.Forever}, grace: 9, secondGrace: 4},
		{PodSpec: lab.PodSpec{Name: "short-hook", StopTime: lab.Forever, Edit: kubetest.PreStop(3 * sec)}, grace: 7},
		{PodSpec: lab.PodSpec{Name: "long-hook", StopTime: lab.Forever, Edit: kubetest.PreStop(25 * sec)}, grace: 7},
		{PodSpec: lab.PodSpec{Name: "long-hook-prompt", Edit: kubetest.PreStop(25 * sec)}, grace: 7},
		{PodSpec: lab.PodSpec{Name: "sidecar", StopTime: 2 * sec, Edit: kubetest.Sidecar}, grace: 7},
		{PodSpec: lab.PodSpec{Name: "stubborn-sidecar", StopTime: lab.Forever, Edit: kubetest.Sidecar}, grace: 7},
	}
	var specs []lab.PodSpec
	for _, c := range cases {
		c.Node = first.Name
		specs = append(specs, c.PodSpec)
	}
	pods, client := r.run(specs...), r.Client.Pods(r.Namespace)
	deleted := make([]time.Time, len(pods))
	for i, c := range cases {
		// This keeps the kubelet's last word on the pod to be read.
		_, err := client.Patch(t.Context(), c.Name, types.MergePatchType, []byte(`{"metadata": {"finalizers": ["lab.test/keep"]}}`))
		lab.Check(t, err)
		deleted[i] = time.Now()
		lab.Check(t, client.Delete(t.Context(), c.Name, *metav1.NewDeleteOptions(c.grace)))
	}
	for i, c := range cases {
		if c.secondGrace > 0 {
			r.awaitSignalled(pods[i])
			lab.Check(t, client.Delete(t.Context(), c.Name, *metav1.NewDeleteOptions(c.secondGrace)))
		}
	}
	for i, c := range cases {
		var last *corev1.Pod
		lab.Eventually(t, c.Name+" to stop", func() bool {
			last, _ = client.Get(t.Context(), c.Name)
			return last != nil && placement.Finished(last)
		})
		_, err := client.Patch(t.Context(), c.Name, types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`))
		lab.Check(t, err)

		want := kubetest.Stop(pods[i], time.Duration(c.grace)*sec, c.StopTime)
		signalled, exited := cluster.Stopping(pods[i], "main")
		if _, sidecar := cluster.Stopping(pods[i], "sidecar"); sidecar.After(exited) {
			exited = sidecar
		}
		// A busy kubelet starts late, but then keeps to its times.
		if got := signalled.Sub(deleted[i]); got < want.Signal || (exited.Sub(signalled)-(want.Exit-want.Signal)).Abs() > 900*time.Millisecond {
			t.Errorf("%s got SIGTERM after %s and ran %s more, want %+v", c.Name, got, exited.Sub(signalled), want)
		}
		status := want.Status(time.Now())
		if got := last.Status.ContainerStatuses[0].State.Terminated; last.Status.Phase != status.Phase || got.ExitCode != status.ContainerStatuses[0].State.Terminated.ExitCode {
			t.Errorf("%s is %s with exit code %d, want %+v", c.Name, last.Status.Phase, got.ExitCode, want)
		}
	}
}

func TestPodsThatOutlastAShortNoticeAreCutShortAndTheRunSucceeds(t *testing.T) {
	r := newRig(t)
	r.install("")
	slow := func(name string, edit func(*corev1.Pod)) lab.PodSpec {
		return lab.PodSpec{Name: name, Node: first.Name, Grace: 600 * sec, StopTime: lab.Forever, Edit: edit}
	}
	pods := r.run(slow("plain", nil), slow("hook", kubetest.PreStop(300*sec)), slow("sidecar", kubetest.Sidecar),
		lab.PodSpec{Name: "prompt", Node: first.Name, Grace: 600 * sec, StopTime: 2 * sec})
	// A kubelet is slow to signal a pod that it has only just started.
	time.Sleep(3 * sec)
	deadline := first.Notice(30 * sec)
	r.awaitOutcome(first, engine.Success)

	for _, pod := range pods {
		if signalled, last := cluster.Stopping(pod, "main"); signalled.IsZero() || last.After(deadline) {
			t.Errorf("%s got SIGTERM at %v and ran until %v, with a deadline of %v", pod.Name, signalled, last, deadline)
		}
	}
	out := r.drained(first)
	for _, pod := range out.Pods {
		if pod.Namespace == r.Namespace && (pod.CutShort == (pod.Name == "prompt") || pod.WantedGraceSeconds != 600 || pod.GraceSeconds > 22) {
			t.Errorf("got %+v", pod)
		}
	}
	if out.CutShort != 3 || out.Evicted != 4 {
		t.Errorf("the drain's outputs are %+v", out)
	}
	r.awaitEvent(first, "PodCutShort")
}

// On GKE a preemption starts the kubelet's own shutdown, which has a shorter limit than
// the notice. The agent gets its own SIGTERM before the kubelet has reported the last pod's end.
func TestPodKilledByTheKubeletsOwnShutdownIsCutShort(t *testing.T) {
	skipIfShort(t)
	r := newRig(t)
	r.install(`{preset: aws, agent: {pipelines: [{name: spot, events: [spot-interruption],
		steps: [{uses: cordon}, {uses: drain, with: {waitFor: [{selector: app=job}]}}]}]}}`)
	node := r.addNode(nodelab.NodeOptions{ShutdownGrace: 5 * sec})
	pods := r.run(lab.PodSpec{Name: "evicted", Node: node.Name, StopTime: 3 * sec},
		lab.PodSpec{Name: "awaited", App: "job", Node: node.Name, StopTime: lab.Forever},
		lab.PodSpec{Name: "prompt", App: "job", Node: node.Name})
	node.Notice(2 * time.Minute)
	r.awaitSignalled(pods[0])
	lab.Check(t, node.ShutDown())
	r.awaitOutcome(node, engine.Success)

	want := map[string]podOutput{"evicted": {Fate: "evicted"}, "awaited": {Fate: "deleted", CutShort: true}, "prompt": {Fate: "deleted"}}
	for _, pod := range r.drained(node).Pods {
		if w, ours := want[pod.Name]; ours && (pod.Fate != w.Fate || pod.CutShort != w.CutShort) {
			t.Errorf("got %+v, want %+v", pod, w)
		}
		delete(want, pod.Name)
	}
	if len(want) > 0 {
		t.Errorf("the outputs lack %v", want)
	}
}
