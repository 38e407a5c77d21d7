package lab_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

func connect(t *testing.T, user *lab.User) *kube.Client {
	t.Helper()
	client, _, err := kube.Connect(user.Kubeconfig, "")
	lab.Check(t, err)
	return client
}

func TestEvictionHonoursABudgetAndTheKubeletRemovesThePod(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	pod := l.Pod(lab.PodSpec{Node: l.Node(lab.NodeSpec{}).Name, App: "web", Grace: 7 * time.Second, StopTime: 200 * time.Millisecond})
	budget := l.Budget("web")
	user := l.User()
	client := connect(t, user)

	if err := client.Evict(t.Context(), pod.Namespace, pod.Name, metav1.DeleteOptions{}); !apierrors.IsTooManyRequests(err) {
		t.Fatalf("evicting through a closed budget: got %v, want 429", err)
	}
	l.Allow(budget, 1)
	lab.Check(t, client.Evict(t.Context(), pod.Namespace, pod.Name, metav1.DeleteOptions{}))
	l.AwaitGone(pod)

	if fate := l.Kubelet.Fate(pod); fate.Grace != 7*time.Second || fate.Gone.Sub(fate.Signalled) < 200*time.Millisecond {
		t.Errorf("got %+v, want 7 s of grace and at least 200 ms to stop", fate)
	}
	requests, err := l.Requests(user)
	lab.Check(t, err)
	if len(requests) != 2 || requests[1].Resource != "pods/eviction" || requests[1].Name != pod.Name {
		t.Errorf("got requests %+v, want the two evictions", requests)
	}
}

func TestAShorterGracePeriodDoesNotHurryAPodThatIsStopping(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	const grace = 4 * time.Second
	pod := l.Pod(lab.PodSpec{Node: l.Node(lab.NodeSpec{}).Name, Grace: grace, StopTime: lab.Forever})
	pods := l.Client.Pods(pod.Namespace)
	lab.Check(t, pods.Delete(t.Context(), pod.Name, metav1.DeleteOptions{}))
	l.AwaitSignalled(pod)
	lab.Check(t, pods.Delete(t.Context(), pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(1))}))
	l.AwaitGone(pod)
	if fate := l.Kubelet.Fate(pod); fate.Gone.Sub(fate.Signalled) < grace {
		t.Errorf("the pod was gone after %s", fate.Gone.Sub(fate.Signalled))
	}
}

func TestAPodThatSomebodyCallsUnreadyIsPutBack(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	pod, pods := l.Pod(lab.PodSpec{Node: l.Node(lab.NodeSpec{}).Name}), l.Client.Pods(l.Namespace)
	lab.Check(t, lab.Edit(t.Context(), pods, pod.Name, func(p *corev1.Pod) {
		p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse, Reason: "Settling"}}
	}, "status"))
	lab.Eventually(t, "the pod to be ready", func() bool {
		current, err := pods.Get(t.Context(), pod.Name)
		return err == nil && current.Status.Conditions[0].Status == corev1.ConditionTrue
	})
}

func TestADeadNodeKeepsItsPodsUntilItReboots(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	nodes := l.Nodes(2, lab.NodeSpec{})
	stuck, witness := l.Pod(lab.PodSpec{Node: nodes[0].Name}), l.Pod(lab.PodSpec{Node: nodes[1].Name})
	lab.Check(t, l.Kubelet.KillNode(t.Context(), nodes[0].Name))
	for _, pod := range []*corev1.Pod{stuck, witness} {
		lab.Check(t, l.Client.Pods(pod.Namespace).Delete(t.Context(), pod.Name, metav1.DeleteOptions{}))
	}
	l.AwaitGone(witness)
	if fate := l.Kubelet.Fate(stuck); !fate.Signalled.IsZero() || kube.Ready(l.GetNode(nodes[0].Name)) {
		t.Fatalf("the dead node is Ready or signalled its pod: %+v", fate)
	}

	lab.Check(t, l.Kubelet.RebootNode(t.Context(), nodes[0].Name))
	l.AwaitGone(stuck)
	if node := l.GetNode(nodes[0].Name); !kube.Ready(node) || node.Status.NodeInfo.BootID == nodes[0].Status.NodeInfo.BootID {
		t.Errorf("got %+v, want Ready with a new boot ID", node.Status)
	}
}

func TestTheServerAcceptsEveryFixture(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	var node *corev1.Node
	for _, cloud := range []lab.Cloud{lab.AWS, lab.GCE, lab.Azure} {
		node = l.Node(lab.NodeSpec{Cloud: cloud, Realistic: true, Cordoned: true})
		if got := kube.InstanceOf(node); got.Provider != string(cloud) || got.ID != lab.InstanceID(node) {
			t.Errorf("%s reads as %+v", node.Spec.ProviderID, got)
		}
		if manager := node.ManagedFields[0].Manager; manager == kube.FieldManager {
			t.Errorf("the lab's cordon looks like one of %s", manager)
		}
	}
	for _, owner := range []lab.Owner{lab.StatefulSet, lab.DaemonSet, lab.Job, lab.Mirror, lab.Bare} {
		l.Pod(lab.PodSpec{Node: node.Name, Owner: owner, PriorityClass: "system-node-critical"})
	}
}

func TestAServiceAccountHasOnlyItsOwnRights(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	_, err := l.Kubectl(t.Context(), "", "create", "serviceaccount", "plain", "--namespace", l.Namespace)
	lab.Check(t, err)
	user, err := l.ServiceAccount(t.Context(), l.Namespace, "plain")
	lab.Check(t, err)
	if _, err := connect(t, user).Nodes().List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("got %v, want 403", err)
	}
}

func TestAWatchNeedsNoResourceVersion(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	node := l.Node(lab.NodeSpec{})
	// This takes etcd's revision past the last change to a Node.
	l.Budget("web")
	lab.Await(t, func() error {
		stream, err := l.Client.Nodes().Watch(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + node.Name})
		lab.Check(t, err)
		defer stream.Stop()
		if first := <-stream.ResultChan(); first.Type != watch.Added {
			return fmt.Errorf("the watch began with %v", first)
		}
		return nil
	})
}

func TestAProxyHasAnOutageOfItsOwn(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	node, proxy := l.Node(lab.NodeSpec{}), l.Proxy()
	nodes := connect(t, proxy.User).Nodes()
	stream, err := nodes.Watch(t.Context(), metav1.ListOptions{ResourceVersion: node.ResourceVersion})
	lab.Check(t, err)
	defer stream.Stop()

	for name, begin := range map[string]func(){"cut": proxy.Cut, "hung": proxy.Hang} {
		begin()
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		if _, err := nodes.Get(ctx, node.Name); err == nil {
			t.Errorf("a %s proxy answered", name)
		}
		cancel()
		l.GetNode(node.Name)
		proxy.Restore()
		_, err := nodes.Get(t.Context(), node.Name)
		lab.Check(t, err)
	}
	lab.Eventually(t, "the cut to end the watch", func() bool {
		select {
		case _, open := <-stream.ResultChan():
			return !open
		default:
			return false
		}
	})
	if !slices.ContainsFunc(proxy.Calls(), func(c lab.Call) bool { return c.Path == "/api/v1/nodes/"+node.Name }) {
		t.Errorf("the read is not among %+v", proxy.Calls())
	}
}

func TestRealControllersRunADeploymentOnNodesThatStayReady(t *testing.T) {
	t.Parallel()
	l := lab.NewPrivate(t, lab.ControlPlaneOptions{
		Scheduler: true, Controllers: slices.Concat(lab.WorkloadControllers, []string{"nodelifecycle"}),
	})
	node := l.Node(lab.NodeSpec{})
	l.Deployment(2, lab.PodSpec{App: "web", StartTime: 100 * time.Millisecond})
	budgets := l.Client.Budgets(l.Namespace)
	_, err := budgets.Create(t.Context(), lab.NewBudget(l.Namespace, "web", 1))
	lab.Check(t, err)
	lab.Eventually(t, "the budget to allow one eviction", func() bool {
		budget, err := budgets.Get(t.Context(), "web")
		return err == nil && budget.Status.DisruptionsAllowed == 1
	})
	lab.Await(t, func() error {
		_, err := l.Client.Leases(corev1.NamespaceNodeLease).Get(t.Context(), node.Name)
		return err
	})
}
