package deploy_test

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/internal/placement"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

func TestControllerMovesOneReplicaAtATimeAndBlocksNoDrain(t *testing.T) {
	t.Parallel()
	l := lab.NewPrivate(t, lab.ControlPlaneOptions{Scheduler: true, Controllers: lab.WorkloadControllers})
	linux := lab.NodeSpec{Labels: map[string]string{corev1.LabelOSStable: "linux"}}
	first := l.Node(linux).Name
	installed := install(t, l, "agent: {enabled: false}")
	h := pod{webhook: redirectWebhooks(t, l, installed)}.start(t, l, installed, "controller")
	evict := func(name string) error { return l.Client.Evict(t.Context(), l.Namespace, name, metav1.DeleteOptions{}) }
	lab.Eventually(t, "the API server to call the webhook", func() bool {
		_ = evict("nobody")
		metrics, _ := h.Metrics(t.Context())
		return metrics.Sum("lastcall_evictions_reviewed_total") > 0
	})
	awaitReplicasOn := func(node string) (replicas []*corev1.Pod) {
		lab.Await(t, func() (err error) {
			replicas, err = l.Client.Pods(l.Namespace).List(t.Context(), placement.OnNode(node))
			replicas = slices.DeleteFunc(replicas, func(pod *corev1.Pod) bool { return !placement.Active(pod) || !placement.Ready(pod) })
			if err == nil && len(replicas) != 2 {
				err = fmt.Errorf("%d replicas are ready on %s", len(replicas), node)
			}
			return err
		})
		return replicas
	}
	kubectl := func(args ...string) {
		_, err := l.Kubectl(t.Context(), "", args...)
		lab.Check(t, err)
	}

	replicas := awaitReplicasOn(first)
	last := l.Node(linux).Name
	kubectl("cordon", first)
	if err := evict(replicas[0].Name); !apierrors.IsTooManyRequests(err) {
		t.Errorf("the eviction of the replica that goes last was answered with %v", err)
	}
	kubectl("drain", first, "--timeout", lab.Patience.String())

	awaitReplicasOn(last)
	kubectl("drain", last, "--timeout", lab.Patience.String())
}
