package e2e_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
	"github.com/lastcall-dev/lastcall/test/standin/azure"
	"github.com/lastcall-dev/lastcall/test/standin/gce"
	"github.com/lastcall-dev/lastcall/test/standin/imds"
)

// cloudsServe serves a stand-in on loopback until the handlers started after it have stopped.
func cloudsServe(t *testing.T, standIn http.Handler) string {
	server := httptest.NewServer(standIn)
	t.Cleanup(server.Close)
	return server.URL
}

func cloudsGCE(t *testing.T, node *corev1.Node) (*gce.Metadata, []string) {
	server := gce.NewMetadata("lab-project", "us-central1-a", lab.InstanceID(node))
	return server, []string{"GCE_METADATA_HOST=" + strings.TrimPrefix(cloudsServe(t, server), "http://")}
}

func cloudsAzure(t *testing.T, node *corev1.Node) (*azure.Server, []string) {
	server := azure.New(lab.InstanceID(node))
	return server, []string{"LASTCALL_AZURE_METADATA_ENDPOINT=" + cloudsServe(t, server)}
}

func cloudsAwaitMetric(t *testing.T, h *lab.Handler, name string, labels ...string) {
	t.Helper()
	lab.Eventually(t, fmt.Sprint(name, labels), func() bool {
		metrics, err := h.Metrics(t.Context())
		return err == nil && metrics.Sum(name, labels...) >= 1
	})
}

// cloudsWantSuccess waits for the pipeline's run to end, and wants it to have ended well.
func cloudsWantSuccess(t *testing.T, h *lab.Handler, pipeline string) {
	t.Helper()
	cloudsAwaitMetric(t, h, "lastcall_runs_total", "pipeline", pipeline)
	metrics, err := h.Metrics(t.Context())
	lab.Check(t, err)
	if n := metrics.Sum("lastcall_runs_total", "pipeline", pipeline, "outcome", "success"); n != 1 {
		t.Fatalf("%v runs of %s succeeded, want 1", n, pipeline)
	}
}

func TestShippedSpotPipelineServesEveryCloud(t *testing.T) {
	t.Parallel()
	tests := map[string]struct {
		cloud lab.Cloud
		start func(*testing.T, *corev1.Node) (env []string, interrupt func())
	}{
		"imds": {lab.AWS, func(t *testing.T, node *corev1.Node) ([]string, func()) {
			server := imds.New(lab.InstanceID(node))
			return []string{"AWS_EC2_METADATA_SERVICE_ENDPOINT=" + cloudsServe(t, server)},
				func() { server.Spot("terminate", time.Now().Add(2*time.Minute)) }
		}},
		"gce": {lab.GCE, func(t *testing.T, node *corev1.Node) ([]string, func()) {
			server, env := cloudsGCE(t, node)
			return env, server.Preempt
		}},
		"azure": {lab.Azure, func(t *testing.T, node *corev1.Node) ([]string, func()) {
			server, env := cloudsAzure(t, node)
			return env, func() {
				server.Schedule(azure.Event{ID: "e1", Type: "Preempt", Resources: []string{lab.InstanceID(node)}, NotBefore: time.Now().Add(30 * time.Second)})
			}
		}},
	}
	for source, test := range tests {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			node := l.Node(lab.NodeSpec{Cloud: test.cloud})
			pods := l.Pods(3, lab.PodSpec{Node: node.Name, App: "web"})
			agent := l.Pod(lab.PodSpec{Node: node.Name, Owner: lab.DaemonSet})
			env, interrupt := test.start(t, node)
			h := l.Run(lab.HandlerOptions{NodeName: node.Name, Env: env})

			interrupt()
			cloudsWantSuccess(t, h, "spot")
			cloudsAwaitMetric(t, h, "lastcall_events_total", "source", source, "type", "spot-interruption")
			l.AwaitCordon(node.Name, true)
			l.AwaitGone(pods...)
			if !l.Kubelet.Fate(agent).Signalled.IsZero() {
				t.Error("a DaemonSet's pod was evicted")
			}
		})
	}
}

// It is not parallel, since the 30 s are real and the machine may be small.
func TestFullGCENodeIsEmptiedWithinItsNoticeWithDNSLast(t *testing.T) {
	l := lab.New(t)
	node := l.Node(lab.NodeSpec{Cloud: lab.GCE})
	quick := l.Pods(108, lab.PodSpec{Node: node.Name, App: "web"})
	slow := l.Pod(lab.PodSpec{Node: node.Name, App: "batch", Grace: 300 * time.Second, StopTime: lab.Forever})
	dns := l.Pod(lab.PodSpec{Node: node.Name, App: "dns", PriorityClass: "system-cluster-critical"})
	server, env := cloudsGCE(t, node)
	h := l.Run(lab.HandlerOptions{NodeName: node.Name, Env: env})

	server.Preempt()
	// A run succeeds only if every pod is gone before its deadline.
	cloudsWantSuccess(t, h, "spot")
	all := slices.Concat(quick, []*corev1.Pod{slow, dns})
	l.AwaitGone(all...)

	last := l.Kubelet.Fate(dns).Signalled
	for _, pod := range all {
		fate := l.Kubelet.Fate(pod)
		if fate.Grace <= 0 || fate.Grace >= 30*time.Second {
			t.Errorf("%s was given %s, want some grace that fits the notice", pod.Name, fate.Grace)
		}
		if pod != dns && !fate.Signalled.Before(last) || pod != dns && pod != slow && fate.Gone.After(last) {
			t.Errorf("DNS was signalled at %s, before %s had left: %+v", last, pod.Name, fate)
		}
	}
	if fate := l.Kubelet.Fate(slow); last.Before(fate.Signalled.Add(fate.Grace / 2)) {
		t.Errorf("DNS was signalled at %s, without waiting for the slow pod: %+v", last, fate)
	}
}

func TestAzureFreezeLeavesTheNodeAndACancelledRebootGivesItBack(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	node := l.Node(lab.NodeSpec{Cloud: lab.Azure})
	pod := l.Pod(lab.PodSpec{Node: node.Name})
	server, env := cloudsAzure(t, node)
	h := l.Run(lab.HandlerOptions{NodeName: node.Name, Env: env})

	freeze := azure.Event{ID: "e1", Type: "Freeze", Resources: []string{lab.InstanceID(node)}, NotBefore: time.Now().Add(15 * time.Minute)}
	server.Schedule(freeze, azure.Event{ID: "e2", Type: "Preempt", Resources: []string{"neighbour"}, NotBefore: time.Now()})
	cloudsAwaitMetric(t, h, "lastcall_events_total", "type", "scheduled-maintenance", "result", "unmatched")
	if l.GetNode(node.Name).Spec.Unschedulable || !l.Kubelet.Fate(pod).Signalled.IsZero() {
		t.Fatal("a Freeze or a neighbour's eviction disturbed the node")
	}

	server.Schedule(freeze, azure.Event{ID: "e3", Type: "Reboot", Resources: freeze.Resources, NotBefore: freeze.NotBefore})
	l.AwaitCordon(node.Name, true)
	l.AwaitGone(pod)
	server.Schedule(freeze)
	l.AwaitCordon(node.Name, false)
}

func TestAzureEventIsApprovedOnceTheNodeIsEmpty(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	node := l.Node(lab.NodeSpec{Cloud: lab.Azure})
	pod := l.Pod(lab.PodSpec{Node: node.Name, App: "web"})
	budget := l.Budget("web")
	server := azure.New(lab.InstanceID(node))
	h := l.Run(lab.HandlerOptions{NodeName: node.Name, Config: fmt.Sprintf(`
sources:
  azure: {endpoint: %q}
pipelines:
  - name: early
    events: [scheduled-maintenance]
    steps: [{uses: cordon}, {uses: drain}, {uses: azure.approve}]
`, cloudsServe(t, server))})

	server.Schedule(azure.Event{ID: "e1", Type: "Redeploy", Resources: []string{lab.InstanceID(node)}, NotBefore: time.Now().Add(10 * time.Minute)})
	l.AwaitCordon(node.Name, true)
	lab.Consistently(t, "no approval while a pod is held", time.Second, func() bool { return len(server.Approved()) == 0 })
	l.Allow(budget, 1)
	cloudsWantSuccess(t, h, "early")
	l.AwaitGone(pod)
	if got := server.Approved(); !slices.Equal(got, []string{"e1"}) {
		t.Errorf("Azure got the approvals %v", got)
	}
}

func TestGCEVMIsDeletedAfterItsDrain(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	node := l.Node(lab.NodeSpec{Cloud: lab.GCE})
	pod := l.Pod(lab.PodSpec{Node: node.Name})
	server, env := cloudsGCE(t, node)
	api := gce.NewCompute(0)
	vm := api.Add(gce.VM{Zone: "us-central1-a", Name: lab.InstanceID(node), Group: "regions/us-central1/instanceGroupManagers/pool"})
	api.Override("/"+vm.Name, func(w http.ResponseWriter, r *http.Request) {
		api.Override("/"+vm.Name, nil)
		gce.Refuse(http.StatusServiceUnavailable, "backendError")(w, r)
	})
	h := l.Run(lab.HandlerOptions{NodeName: node.Name, Env: env, Config: fmt.Sprintf(`
sources:
  gce: {}
pipelines:
  - name: replace
    events: [scheduled-maintenance]
    steps:
      - uses: cordon
      - uses: drain
      - uses: instance.terminate
        with: {endpoint: %q}
`, cloudsServe(t, api))})
	lab.Eventually(t, "credentials to be fetched at start", func() bool { return server.Requests(gce.TokenKey) > 0 })

	server.Set(gce.MaintenanceKey, "TERMINATE_ON_HOST_MAINTENANCE")
	cloudsWantSuccess(t, h, "replace")
	l.AwaitGone(pod)
	if now := api.VM(vm.Name); now.ID == vm.ID || api.TargetSize(vm.Group) != 1 || api.Operations() != 1 {
		t.Errorf("after %d deletions the VM is %+v, in a group of %d", api.Operations(), now, api.TargetSize(vm.Group))
	}
}

// On preemption the kubelet turns the Node NotReady and stops pods by itself.
func TestGCEDrainWorksBesideTheKubeletsOwnShutdown(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	node := l.Node(lab.NodeSpec{Cloud: lab.GCE})
	pods := l.Pods(3, lab.PodSpec{Node: node.Name, App: "web", StopTime: time.Second})
	stopped := l.Pod(lab.PodSpec{Node: node.Name, App: "held"})
	l.Budget("held")
	server, env := cloudsGCE(t, node)
	h := l.Run(lab.HandlerOptions{NodeName: node.Name, Env: env})

	lab.Check(t, l.Kubelet.SetCondition(t.Context(), node.Name, corev1.NodeReady, corev1.ConditionFalse))
	server.Preempt()
	l.AwaitGone(pods...)
	lab.Check(t, lab.Edit(t.Context(), l.Client.Pods(l.Namespace), stopped.Name, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodFailed }, "status"))
	cloudsWantSuccess(t, h, "spot")
	l.AwaitCordon(node.Name, true)
}
