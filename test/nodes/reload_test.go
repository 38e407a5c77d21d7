//go:build linux && nodes

package nodes_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

func TestEditedConfigMapIsReloadedAndDoctorSeesTheDrift(t *testing.T) {
	r := newRig(t)
	r.install("")
	defer r.reinstall("configmap")
	rewrite := func(text string) {
		lab.Check(t, lab.Edit(t.Context(), r.Client.ConfigMaps(lab.HandlerNamespace), "lastcall-agent", func(m *corev1.ConfigMap) {
			m.Data["lastcall.yaml"] = text
		}))
		// A change to a pod has its kubelet look at the ConfigMap at once.
		pods, err := r.Client.Pods(lab.HandlerNamespace).List(t.Context(), metav1.ListOptions{})
		lab.Check(t, err)
		for _, pod := range pods {
			_, _ = r.Client.Pods(pod.Namespace).Patch(t.Context(), pod.Name, types.MergePatchType, fmt.Appendf(nil, `{"metadata": {"annotations": {"edit": "%d"}}}`, len(text)))
		}
	}
	// Away from the pod, a variable that is not set is no error.
	rewrite("sources: {imds: {spotInterval: '${MISSING}'}}")
	lab.Eventually(t, "a refusal", func() bool { return strings.Contains(first.HandlerLogs(), "the variable MISSING is not set") })
	r.awaitDoctor("agent", "it is not the one that was checked here")
	rewrite("sources: {imds: {}}")
	r.awaitDoctor("agent", "the same, in 3 pods")
}
