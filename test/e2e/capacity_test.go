package e2e_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

// Without a cordon first, a placeholder can land on the very node that is leaving.
const capacityConfig = `
version: 1
sources:
  imds: {}
pipelines:
  - name: rebalance
    events: [rebalance-recommendation]
    steps:
      - uses: capacity.wait
      - uses: cordon
      - uses: drain
`

func TestRebalanceEvictsNothingUntilANewNodeIsReady(t *testing.T) {
	t.Parallel()
	l := lab.NewPrivate(t, lab.ControlPlaneOptions{Scheduler: true, Controllers: lab.WorkloadControllers})
	ctx := t.Context()
	_, err := l.Client.PriorityClasses().Create(ctx, &schedulingv1.PriorityClass{
		ObjectMeta: metav1.ObjectMeta{Name: "lastcall-placeholder"}, Value: -5, PreemptionPolicy: new(corev1.PreemptNever),
	})
	lab.Check(t, err)
	// Placeholders have to pass the strictest Pod Security level.
	home, err := l.Client.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: "placeholders", Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}})
	lab.Check(t, err)
	podsIn := func(namespace string) []*corev1.Pod {
		pods, err := l.Client.Pods(namespace).List(ctx, metav1.ListOptions{})
		lab.Check(t, err)
		return pods
	}

	// The pool's only spare room is on the node that leaves. Another pool is empty.
	pool := map[string]string{"pool": "web"}
	leaving := l.Node(lab.NodeSpec{CPU: "3", Labels: pool})
	l.Node(lab.NodeSpec{})
	l.Deployment(2, lab.PodSpec{App: "web", CPU: "1", Edit: func(p *corev1.Pod) { p.Spec.NodeSelector = pool }})
	full := l.Node(lab.NodeSpec{CPU: "2", Labels: pool})
	l.Pod(lab.PodSpec{Node: full.Name, CPU: "2", Owner: lab.Bare, Namespace: metav1.NamespaceDefault})
	web := podsIn(l.Namespace)
	untouched := func() bool {
		return !slices.ContainsFunc(web, func(pod *corev1.Pod) bool { return !l.Kubelet.Fate(pod).Signalled.IsZero() })
	}
	placeholdersOn := func(node string) func() bool {
		return func() bool {
			return len(slices.DeleteFunc(podsIn(home.Name), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != node })) == len(web)
		}
	}

	imds := lab.NewEC2Mock(t, lab.InstanceID(leaving))
	handler := l.Run(lab.HandlerOptions{Config: capacityConfig, NodeName: leaving.Name, PodNamespace: home.Name, Env: imds.Env()})
	lab.Check(t, imds.Set(ctx, lab.EC2Notices{RebalanceTime: time.Now()}))
	lab.Eventually(t, "a placeholder on the leaving node, and one pending for each pod", func() bool {
		return len(podsIn(home.Name)) == len(web)+1 && placeholdersOn("")()
	})
	handler.Kill()
	l.Restart(handler)

	added := l.Node(lab.NodeSpec{CPU: "2", Labels: pool, NotReady: true})
	lab.Eventually(t, "the placeholders to be scheduled on the new node", placeholdersOn(added.Name))
	lab.Consistently(t, "no eviction before the new node is Ready", 2*time.Second, untouched)

	lab.Check(t, l.Kubelet.SetCondition(ctx, added.Name, corev1.NodeReady, corev1.ConditionTrue))
	l.AwaitGone(web...)
	lab.Await(t, func() error {
		moved := slices.DeleteFunc(podsIn(l.Namespace), func(pod *corev1.Pod) bool {
			return pod.Spec.NodeName != added.Name || pod.Status.Phase != corev1.PodRunning
		})
		if left := podsIn(home.Name); len(moved) != len(web) || len(left) > 0 {
			return fmt.Errorf("%d pods run on the new node, and %d placeholders are left", len(moved), len(left))
		}
		return nil
	})
}
