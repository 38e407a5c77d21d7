package kubetest_test

import (
	"errors"
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
)

type budget = policyv1.PodDisruptionBudget

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// reply puts an error as "CODE [CAUSE] [RETRY-AFTER]".
func reply(err error) string {
	refusal, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		return fmt.Sprint(err)
	}
	text := fmt.Sprint(refusal.ErrStatus.Code)
	for _, cause := range []metav1.CauseType{policyv1.DisruptionBudgetCause, corev1.NamespaceTerminatingCause} {
		if apierrors.HasStatusCause(err, cause) {
			text += " " + string(cause)
		}
	}
	if after, ok := apierrors.SuggestsClientDelay(err); ok {
		text += fmt.Sprint(" ", after)
	}
	return text
}

func TestEvictionReplies(t *testing.T) {
	const evicted = "<nil>"
	pod := func(c *kubetest.Cluster, edit func(*corev1.Pod)) { kubetest.Edit(c, "default", "web", edit) }
	edit := func(c *kubetest.Cluster, edit func(*budget)) { kubetest.Edit(c, "default", "web", edit) }
	for name, test := range map[string]struct {
		arrange func(*kubetest.Cluster)
		want    string
	}{
		"closed budget":   {func(*kubetest.Cluster) {}, "429 DisruptionBudget"},
		"open budget":     {func(c *kubetest.Cluster) { c.Allow("web", 1) }, evicted},
		"negative budget": {func(c *kubetest.Cluster) { c.Allow("web", -1) }, "403"},
		"stale budget":    {func(c *kubetest.Cluster) { edit(c, func(b *budget) { b.Status.ObservedGeneration = 0 }) }, "429 DisruptionBudget 10"},
		"two budgets": {func(c *kubetest.Cluster) {
			c.AddBudget("all", 1, func(b *budget) { b.Spec.Selector = &metav1.LabelSelector{} })
		}, "500"},
		"gone":      {func(c *kubetest.Cluster) { c.Remove(c.Pod("web")) }, "404"},
		"successor": {func(c *kubetest.Cluster) { c.Remove(c.Pod("web")); c.AddPod("a", "web"); c.Allow("web", 1) }, "409"},
		"namespace terminating": {func(c *kubetest.Cluster) {
			kubetest.Add(c, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "default"}, Status: corev1.NamespaceStatus{Phase: corev1.NamespaceTerminating}})
		}, "403 NamespaceTerminating"},
		"pending":                   {func(c *kubetest.Cluster) { pod(c, func(p *corev1.Pod) { p.Status.Phase = corev1.PodPending }) }, evicted},
		"unready in a sound budget": {func(c *kubetest.Cluster) { pod(c, kubetest.Unready) }, evicted},
		"unready in a broken budget": {func(c *kubetest.Cluster) {
			pod(c, kubetest.Unready)
			edit(c, func(b *budget) { b.Status.CurrentHealthy = 0 })
		}, "429 DisruptionBudget"},
		"unready and always allowed": {func(c *kubetest.Cluster) {
			pod(c, kubetest.Unready)
			edit(c, func(b *budget) {
				b.Status.CurrentHealthy, b.Spec.UnhealthyPodEvictionPolicy = 0, new(policyv1.AlwaysAllow)
			})
		}, evicted},
		"throttled": {func(c *kubetest.Cluster) { c.Fail("evict", apierrors.NewTooManyRequests("busy", 1)) }, "429 1"},
	} {
		t.Run(name, func(t *testing.T) {
			c := kubetest.New()
			uid := c.AddPod("a", "web").UID
			c.AddBudget("web", 0)
			test.arrange(c)
			if got := reply(c.Client().Evict(t.Context(), "default", "web", *metav1.NewPreconditionDeleteOptions(string(uid)))); got != test.want {
				t.Errorf("got %s, want %s", got, test.want)
			}
		})
	}
}

func TestBudgetIsDebitedBeforeThePrecondition(t *testing.T) {
	c := kubetest.New()
	c.AddPod("a", "web")
	c.AddBudget("web", 1)
	err := c.Client().Evict(t.Context(), "default", "web", *metav1.NewPreconditionDeleteOptions("other"))
	status := kubetest.Get[budget](c, "default", "web").Status
	if _, listed := status.DisruptedPods["web"]; !apierrors.IsConflict(err) || status.DisruptionsAllowed != 0 || !listed {
		t.Errorf("got %v and %+v", err, status)
	}
}

func TestKubeletStopsAPodWithinItsFirstGrace(t *testing.T) {
	for name, test := range map[string]struct {
		shutdown time.Duration
		graces   []int64
		want     time.Duration
	}{
		"quick pod":           {3 * time.Second, []int64{20}, 3 * time.Second},
		"stubborn pod":        {kubetest.Forever, []int64{20}, 20 * time.Second},
		"grace cannot shrink": {kubetest.Forever, []int64{20, 5}, 20 * time.Second},
		"grace cannot extend": {kubetest.Forever, []int64{20, 60}, 20 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c, start := kubetest.New(), time.Now()
				pod := c.AddPod("a", "web", kubetest.Shutdown(test.shutdown))
				for _, grace := range test.graces {
					check(t, c.Client().Pods("default").Delete(t.Context(), "web", *metav1.NewDeleteOptions(grace)))
				}
				time.Sleep(time.Hour)
				if diff := cmp.Diff(kubetest.Fate{Signalled: start, Grace: 20 * time.Second, Gone: start.Add(test.want)}, c.Fate(pod)); diff != "" {
					t.Error(diff)
				}
			})
		})
	}
}

func TestPodsOfADeadNodeStayUntilItReboots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := kubetest.New()
		node, pod := c.AddNode("a"), c.AddPod("a", "web")
		c.KillNode("a")
		check(t, c.Client().Evict(t.Context(), "default", "web", metav1.DeleteOptions{}))
		time.Sleep(time.Hour)
		if c.Fate(pod) != (kubetest.Fate{}) || kube.Ready(c.Node("a")) {
			t.Fatalf("a dead kubelet acted: %+v", c.Fate(pod))
		}
		c.RebootNode("a")
		time.Sleep(time.Second)
		if back := c.Node("a"); c.Pod("web") != nil || !kube.Ready(back) || back.Status.NodeInfo.BootID == node.Status.NodeInfo.BootID {
			t.Errorf("after the reboot: %+v, %+v", c.Fate(pod), back.Status)
		}
	})
}

func TestPatchReplies(t *testing.T) {
	for name, test := range map[string]struct {
		kind        types.PatchType
		patch, want string
	}{
		"merge":            {types.MergePatchType, `{"spec":{"unschedulable":true}}`, "<nil>"},
		"strategic":        {types.StrategicMergePatchType, `{"spec":{"unschedulable":true}}`, "<nil>"},
		"JSON":             {types.JSONPatchType, `[{"op":"add","path":"/spec/unschedulable","value":true}]`, "<nil>"},
		"failed test":      {types.JSONPatchType, `[{"op":"test","path":"/metadata/uid","value":"x"}]`, "422"},
		"old version":      {types.MergePatchType, `{"metadata":{"resourceVersion":"1"}}`, "409"},
		"other UID":        {types.MergePatchType, `{"metadata":{"uid":"x"}}`, "422"},
		"bad label":        {types.MergePatchType, `{"metadata":{"labels":{"a":"12:00"}}}`, "422"},
		"bad taint":        {types.MergePatchType, `{"spec":{"taints":[{"key":"a","effect":"Never"}]}}`, "422"},
		"same taint twice": {types.MergePatchType, `{"spec":{"taints":[{"key":"a","effect":"NoSchedule"},{"key":"a","effect":"NoSchedule"}]}}`, "422"},
		"huge annotation":  {types.MergePatchType, `{"metadata":{"annotations":{"a":"` + strings.Repeat("x", 256<<10) + `"}}}`, "422"},
		"not JSON":         {types.MergePatchType, `{`, "400"},
	} {
		t.Run(name, func(t *testing.T) {
			c := kubetest.New()
			c.AddNode("a")
			node, err := c.ClientAs("someone").Nodes().Patch(t.Context(), "a", test.kind, []byte(test.patch))
			if got := reply(err); got != test.want {
				t.Fatalf("got %s, want %s: %v", got, test.want, err)
			}
			if err == nil && (!node.Spec.Unschedulable || node.ManagedFields[0].Manager != kube.FieldManager) {
				t.Errorf("not cordoned by us: %+v", node)
			}
		})
	}
}

func TestStatusIsASubresource(t *testing.T) {
	c := kubetest.New()
	pods := c.Client().Pods("default")
	pod, err := pods.Create(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: "web-"}})
	check(t, err)
	pod.Labels, pod.Status.Phase = map[string]string{"a": "b"}, corev1.PodRunning
	updated, err := pods.Update(t.Context(), pod, "status")
	check(t, err)
	if updated.Status.Phase != corev1.PodRunning || len(updated.Labels) != 0 || updated.UID == "" {
		t.Errorf("after a status update: %+v", updated)
	}
	if _, err = pods.Update(t.Context(), pod); !apierrors.IsConflict(err) {
		t.Errorf("an update from an old version: %v", err)
	}
	pod.ResourceVersion, pod.Status.Phase = "", corev1.PodFailed
	updated, err = pods.Update(t.Context(), pod)
	check(t, err)
	if updated.Status.Phase != corev1.PodRunning || len(updated.Labels) != 1 {
		t.Errorf("after an update: %+v", updated)
	}
}

func TestPagesShowOneMoment(t *testing.T) {
	c := kubetest.New()
	for _, name := range []string{"p", "q", "r"} {
		c.AddPod("a", name)
	}
	c.AddPod("b", "elsewhere")
	var names []string
	_, err := c.Client().Pods("").Each(t.Context(), metav1.ListOptions{Limit: 1, FieldSelector: "spec.nodeName=a"}, func(pod *corev1.Pod) {
		if names = append(names, pod.Name); pod.Name == "p" {
			c.Remove(c.Pod("r"))
			c.AddPod("a", "s")
		}
	})
	check(t, err)
	if got := strings.Join(names, ""); got != "pqr" || len(c.Requests("list pods")) != 3 {
		t.Errorf("listed %s in %v", got, c.Requests(""))
	}
}

func TestProtobufClientWatchesOverTheNetwork(t *testing.T) {
	c := kubetest.New()
	server := httptest.NewServer(c)
	defer server.Close()
	client, err := kube.New(&rest.Config{Host: server.URL})
	check(t, err)
	from := c.AddPod("a", "web").ResourceVersion
	stream, err := client.Pods("").Watch(t.Context(), metav1.ListOptions{ResourceVersion: from, LabelSelector: "app=db"})
	check(t, err)
	defer stream.Stop()
	kubetest.Edit(c, "default", "web", kubetest.App("db"))
	check(t, client.Evict(t.Context(), "default", "web", metav1.DeleteOptions{}))
	for _, want := range []watch.EventType{watch.Added, watch.Modified, watch.Modified, watch.Deleted} {
		if got := <-stream.ResultChan(); got.Type != want {
			t.Fatalf("got %+v, want %s", got, want)
		}
	}
}
