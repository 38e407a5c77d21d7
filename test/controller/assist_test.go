package controller_test

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

// assisting is a rig with an eviction webhook, and a machine whose one pod has a step that takes a while.
type assisting struct {
	*rig
	machine
	backends []string
	config   string
	pod      *corev1.Pod
}

func newAssisting(t *testing.T, step, maxHold string) *assisting {
	r := &assisting{rig: newRig(t, time.Hour)}
	var address string
	address, r.backends = r.service(2)
	lab.Check(t, r.AddEvictionWebhook(t.Context(), r.Namespace, address, r.Namespace))
	r.machine = r.rig.machine(fleet{pod: lab.PodSpec{App: "db"}})
	r.pod = r.pods[0]
	r.config = fmt.Sprintf(`
sources:
  nodeRemoval: {nodeSelector: %s, webhook: %s, listen: "${LISTEN}", certificateLifetime: "${LIFETIME:-30d}"}
pipelines:
  - name: assist
    events: [node-removal]
    steps: [{uses: drain.assist, with: {maxHold: %s, eachPod: [{selector: app=db, steps: [{uses: wait, with: {duration: %s}}]}]}}]`, r.selector(), r.Namespace, maxHold, step) + notify
	return r
}

func (r *assisting) replica(i int, env ...string) lab.HandlerOptions {
	return lab.HandlerOptions{Config: r.config, Env: append(env, "LISTEN="+r.backends[i])}
}

// awaitCalled waits until the API server reaches one of the replicas.
func (r *assisting) awaitCalled(replicas ...*lab.Handler) {
	r.t.Helper()
	reviewed := func() (sum float64) {
		for _, h := range replicas {
			metrics, _ := h.Metrics(r.t.Context())
			sum += metrics.Sum("lastcall_evictions_reviewed_total")
		}
		return sum
	}
	before := reviewed()
	lab.Eventually(r.t, "the API server to call the webhook", func() bool {
		_ = r.Client.Evict(r.t.Context(), r.Namespace, "nobody", metav1.DeleteOptions{})
		return reviewed() > before
	})
}

func (r *assisting) lead(env ...string) *lab.Handler {
	r.t.Helper()
	h := r.leader(r.replica(0, env...))
	r.awaitCalled(h)
	return h
}

func (r *assisting) kubectl(args ...string) string {
	r.t.Helper()
	out, err := r.Kubectl(r.t.Context(), "", args...)
	lab.Check(r.t, err)
	return out
}

func (r *assisting) drain(args ...string) {
	r.t.Helper()
	r.kubectl(append([]string{"drain", r.node, "--timeout", lab.Patience.String()}, args...)...)
}

func (r *assisting) evict() error {
	return r.Client.Evict(r.t.Context(), r.Namespace, r.pod.Name, metav1.DeleteOptions{})
}

func (r *assisting) wantHeld() {
	r.t.Helper()
	if err := r.evict(); !apierrors.IsTooManyRequests(err) || !strings.Contains(err.Error(), "lastcall is preparing the pod") {
		r.t.Fatalf("the eviction was answered with %v", err)
	}
}

func (r *assisting) marks() map[string]string {
	pod, err := r.Client.Pods(r.Namespace).Get(r.t.Context(), r.pod.Name)
	lab.Check(r.t, err)
	return pod.Annotations
}

func (r *assisting) wantNothingStarted() {
	r.t.Helper()
	if runs, marks := r.runs(r.machine), r.marks(); len(runs)+len(marks) > 0 {
		r.t.Errorf("the node has the runs %+v, and the pod the annotations %v", runs, marks)
	}
}

func (r *assisting) clientConfig(field string) string {
	return r.kubectl("get", "validatingwebhookconfiguration", r.Namespace, "--output=jsonpath={.webhooks[0].clientConfig."+field+"}")
}

func (r *assisting) certificatesEnd() (last time.Time) {
	bundle, _ := base64.StdEncoding.DecodeString(r.clientConfig("caBundle"))
	all, err := cert.ParseCertsPEM(bundle)
	lab.Check(r.t, err)
	return all[len(all)-1].NotAfter
}

func TestKubectlDrainWaitsForThePodsStepsAndIsOneRun(t *testing.T) {
	r := newAssisting(t, "2s", "1m")
	// Its eviction is not held, so it must still be stopping when the run lists the pods.
	plain := r.Pod(lab.PodSpec{Node: r.node, StopTime: 3 * time.Second})
	r.lead()
	r.drain()
	run := r.awaitOutcome(r.machine, engine.NodeRemoval, engine.Success)
	step := run.Progress.Pods[0].Steps[0]
	if step.Outcome != engine.Success || r.Kubelet.Fate(r.pod).Signalled.Before(step.Finished) || r.Kubelet.Fate(plain).Signalled.After(step.Finished) {
		t.Errorf("the step was %+v, its pod %+v and the other %+v", step, r.Kubelet.Fate(r.pod), r.Kubelet.Fate(plain))
	}
	if outputs := string(run.Progress.Steps[0].Outputs); run.Event.Attributes["remover"] != "drain" || !strings.Contains(outputs, `"evicted":2`) {
		t.Errorf("got %+v with the outputs %s", run.Event, outputs)
	}
	r.kubectl("uncordon", r.node)
	lab.Eventually(t, "the event to end", func() bool { return !r.runs(r.machine)[0].Live() })
	r.wantWebhooks(r.node + " node-removal success")
}

func TestCordonAloneAndDryRunsStartNothing(t *testing.T) {
	r := newAssisting(t, "1h", "1m")
	r.lead()
	r.kubectl("cordon", r.node)
	r.drain("--dry-run=server")
	_, err := r.Kubectl(t.Context(), `{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "`+r.pod.Name+`"}}`,
		"create", "--raw", "/api/v1/namespaces/"+r.Namespace+"/pods/"+r.pod.Name+"/eviction?dryRun=All", "--filename=-")
	lab.Check(t, err)
	r.wantNothingStarted()
	r.kubectl("uncordon", r.node)
	lab.Check(t, r.evict())
	if runs := r.runs(r.machine); len(runs) > 0 {
		t.Errorf("an eviction on an open node began %+v", runs)
	}
}

func TestLastcallsOwnDrainIsNotHeldAndStartsNoRemoval(t *testing.T) {
	r := newAssisting(t, "1h", "1h")
	r.config += "  - {name: spot, events: [spot-interruption], steps: [{uses: cordon}, {uses: drain}]}\n"
	r.lead()
	r.kubectl("cordon", r.node)
	r.lastcall("trigger", r.node, "--event", "spot-interruption", "--yes")
	if runs := r.runs(r.machine); len(runs) != 1 || !strings.Contains(string(runs[0].Progress.Steps[1].Outputs), `"evicted":1`) {
		t.Errorf("got %+v", runs)
	}
}

func TestMarkStartsARemovalThatEndsWhenItIsTakenBack(t *testing.T) {
	for _, remover := range []lab.Remover{lab.ClusterAutoscaler, lab.Karpenter, {Name: "kured", Cordon: true}} {
		t.Run(remover.Name, func(t *testing.T) {
			r := newAssisting(t, "1h", "1m")
			r.lead()
			if remover.Name == "kured" {
				r.kubectl("annotate", "node", r.node, "weave.works/kured-reboot-in-progress=2030-01-01T00:00:00Z")
			}
			for round := 1; round <= 2; round++ {
				lab.Check(t, r.Mark(t.Context(), remover, r.node, true))
				if run := r.awaitRun(r.machine, engine.NodeRemoval, engine.StateRunning); run.Event.Attributes["remover"] != remover.Name || len(r.marks()) > 0 {
					t.Errorf("got %+v, and the pod has %v", run.Event, r.marks())
				}
				r.wantHeld()
				lab.Check(t, r.Mark(t.Context(), remover, r.node, false))
				r.awaitOutcome(r.machine, engine.NodeRemoval, engine.Withdrawn)
				lab.Eventually(t, "the pod's annotations to go", func() bool { return len(r.marks()) == 0 })
				if runs := r.runs(r.machine); len(runs) != round {
					t.Errorf("got %+v", runs)
				}
			}
			r.wantUntouched(r.machine)
		})
	}
}

func TestKarpentersDeadlineEndsTheHold(t *testing.T) {
	r := newAssisting(t, "1h", "1h")
	deadline := time.Now().Add(40 * time.Second).UTC().Truncate(time.Second)
	_, err := r.Kubectl(t.Context(), `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: nodeclaims.karpenter.sh}
spec:
  group: karpenter.sh
  scope: Cluster
  names: {kind: NodeClaim, plural: nodeclaims}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]`, "apply", "--filename=-")
	lab.Check(t, err)
	lab.Await(t, func() error {
		_, err := r.Kubectl(t.Context(), fmt.Sprintf(`{"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim",
			"metadata": {"name": %q, "annotations": {"karpenter.sh/nodeclaim-termination-timestamp": %q}}}`, r.node, deadline.Format(time.RFC3339)),
			"create", "--raw=/apis/karpenter.sh/v1/nodeclaims", "--filename=-")
		return err
	})
	r.EditNode(r.node, func(n *corev1.Node) {
		n.Finalizers, n.OwnerReferences = []string{"karpenter.sh/termination"}, []metav1.OwnerReference{{APIVersion: "karpenter.sh/v1", Kind: "NodeClaim", Name: r.node, UID: "claim"}}
	})
	r.lead()
	lab.Check(t, r.Client.Nodes().Delete(t.Context(), r.node, metav1.DeleteOptions{}))
	lab.Check(t, r.Mark(t.Context(), lab.Karpenter, r.node, true))
	lab.Eventually(t, "the deadline to be recorded", func() bool {
		runs := r.runs(r.machine)
		return len(runs) == 1 && runs[0].Deadline().Equal(deadline)
	})
	lab.Check(t, r.evict())
}

func TestKubectlDrainFinishesWhateverBecomesOfTheController(t *testing.T) {
	for name, fault := range map[string]func(r *assisting, leader *lab.Handler){
		"its step never ends": func(*assisting, *lab.Handler) {},
		"killed":              func(_ *assisting, h *lab.Handler) { h.Kill() },
		"frozen":              func(_ *assisting, h *lab.Handler) { h.Freeze() },
		"uninstalled": func(r *assisting, h *lab.Handler) {
			r.kubectl("delete", "validatingwebhookconfiguration", r.Namespace)
			r.awaitLog(h, "without which no eviction is held")
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newAssisting(t, "1h", "8s")
			h := r.lead()
			r.kubectl("cordon", r.node)
			r.wantHeld()
			overdue := time.Now().Add(8 * time.Second)
			fault(r, h)
			time.Sleep(time.Until(overdue))
			lab.Check(t, r.Client.Evict(t.Context(), r.Namespace, r.pod.Name, metav1.DeleteOptions{}))
			r.Pod(lab.PodSpec{Node: r.node})
			r.drain()
		})
	}
}

func TestHoldOutlastsAChangeOfLeader(t *testing.T) {
	r := newAssisting(t, "4s", "1m")
	first := r.lead()
	second := r.standby(r.replica(1))
	r.kubectl("cordon", r.node)
	r.wantHeld()
	r.awaitStep(r.machine, "drain.assist")
	first.Kill()
	r.awaitCalled(second)
	r.drain()
	run := r.awaitOutcome(r.machine, engine.NodeRemoval, engine.Success)
	if step := run.Progress.Pods[0].Steps[0]; step.Outcome != engine.Success || r.Kubelet.Fate(r.pod).Signalled.Before(step.Finished) || len(r.runs(r.machine)) != 1 {
		t.Errorf("the step was %+v, and the pod %+v", step, r.Kubelet.Fate(r.pod))
	}
}

func TestEvictionIsHeldThroughoutTheRenewalOfCertificates(t *testing.T) {
	r := newAssisting(t, "1h", "1h")
	h := r.lead("LIFETIME=10s")
	r.kubectl("cordon", r.node)
	lab.Consistently(t, "the eviction is held", time.Until(r.certificatesEnd())+2*time.Second, func() bool { return apierrors.IsTooManyRequests(r.evict()) })
	if address, _ := url.Parse(r.clientConfig("url")); strings.Contains(h.Logs(), address.Path) {
		t.Error("the log has the webhook's path")
	}
}

func TestKubectlDrainFinishesWithAnExpiredCertificate(t *testing.T) {
	r := newAssisting(t, "1h", "1h")
	r.kubectl("create", "serviceaccount", "controller", "--namespace", r.Namespace)
	r.kubectl("create", "clusterrole", r.Namespace, "--verb=*", "--resource=nodes,pods,pods/status,events,leases.coordination.k8s.io")
	for _, role := range []string{r.Namespace, "cluster-admin"} {
		r.kubectl("create", "clusterrolebinding", r.Namespace+"-"+role, "--clusterrole", role, "--serviceaccount", r.Namespace+":controller")
	}
	user, err := r.ServiceAccount(t.Context(), r.Namespace, "controller")
	lab.Check(t, err)
	options := r.replica(0, "LIFETIME=10s")
	options.Kubeconfig = user.Kubeconfig
	h := r.leader(options)
	r.awaitMetric(h, 1, "lastcall_healthy", "part", "source/nodeRemoval/certificate")
	r.kubectl("delete", "clusterrolebinding", r.Namespace+"-cluster-admin")
	r.awaitMetric(h, 0, "lastcall_healthy", "part", "source/nodeRemoval/certificate")
	time.Sleep(time.Until(r.certificatesEnd()) + time.Second)
	r.drain()
}

func TestOnlyTheAPIServerIsHeardAndJunkIsRefused(t *testing.T) {
	r := newAssisting(t, "1h", "1h")
	r.lead()
	r.kubectl("cordon", r.node)
	address, err := url.Parse(r.clientConfig("url"))
	lab.Check(t, err)
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	sound := fmt.Sprintf(`{"request": {"uid": "1", "subResource": "eviction", "namespace": %q, "name": %q}}`, r.Namespace, r.pod.Name)
	post := func(path, body string) (int, string) {
		ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
		defer cancel()
		request, _ := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+r.backends[0]+path, strings.NewReader(body))
		response, err := client.Do(request)
		lab.Check(t, err)
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		return response.StatusCode, string(text)
	}
	for _, c := range []struct {
		path, body string
		status     int
	}{
		{"/", sound, 401}, {"/evictions/", sound, 401}, {address.Path + "x", sound, 401},
		{address.Path, "", 400}, {address.Path, "junk", 400}, {address.Path, "{}", 400}, {address.Path, `{"request": {"uid": 1}}`, 400},
		{address.Path, `{"request": {"uid": "` + strings.Repeat("x", 300<<10), 413},
	} {
		if status, text := post(c.path, c.body); status != c.status || text == "" {
			t.Errorf("%.40q got %d %q, want %d", c.body, status, text, c.status)
		}
	}
	r.wantNothingStarted()
	if _, text := post(address.Path, sound); !strings.Contains(text, `"code":429`) {
		t.Errorf("with the path: %s", text)
	}
}
