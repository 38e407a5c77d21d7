package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

// installedController has no rights at all. Its pod is never scheduled.
const installedController = `
apiVersion: v1
kind: ConfigMap
metadata:
  name: lastcall-controller
  namespace: NAMESPACE
  labels: {app.kubernetes.io/name: lastcall, app.kubernetes.io/component: controller}
data:
  lastcall.yaml: |
    sources: {nodeAge: {nodeSelector: pool=a}}
    pipelines: [{name: old, events: [node-expiry], steps: [{uses: cordon}]}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: lastcall-controller, namespace: NAMESPACE}
---
apiVersion: v1
kind: Pod
metadata:
  name: lastcall-controller
  namespace: NAMESPACE
  labels: {app.kubernetes.io/name: lastcall, app.kubernetes.io/component: controller}
spec:
  serviceAccountName: lastcall-controller
  schedulingGates: [{name: lastcall.dev/test}]
  containers: [{name: lastcall, image: lastcall, args: [run, FLAGS]}]
`

func TestDoctorChecksTheRightsForTheHistoryAndTheRiskMetric(t *testing.T) {
	t.Parallel()
	const (
		history = "may not create, delete, get, list, patch terminations.lastcall.dev, for the history"
		risk    = "may not list poddisruptionbudgets.policy, for the risk metric"
	)
	for flag, want := range map[string][]string{
		"--history-limit=5":  {history},
		"--history-limit=0":  nil,
		"--dry-run":          nil,
		"--risk-interval=1m": {history, risk},
	} {
		t.Run(flag, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			manifest := strings.NewReplacer("NAMESPACE", l.Namespace, "FLAGS", flag).Replace(installedController)
			_, err := l.Kubectl(t.Context(), manifest, "apply", "-f", "-")
			lab.Check(t, err)

			account := "Kubernetes permissions: service account " + l.Namespace + "/lastcall-controller "
			report := operate(t, l.Admin, nil, "doctor", "-n", l.Namespace).exits(1, "fail  "+account+"may not create events").Stdout()
			for _, lack := range []string{history, risk} {
				if got := strings.Contains(report, "warn  "+account+lack); got != slices.Contains(want, lack) {
					t.Errorf("warns that it %s: %t, in:\n%s", lack, got, report)
				}
			}
		})
	}
}

func TestDoctorCountsNoPodAsReadyThatIsLeaving(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	manifest := strings.NewReplacer("NAMESPACE", l.Namespace, "FLAGS", "--dry-run").Replace(installedController)
	_, err := l.Kubectl(t.Context(), manifest, "apply", "-f", "-")
	lab.Check(t, err)
	lab.Check(t, lab.Edit(t.Context(), l.Client.Pods(l.Namespace), "lastcall-controller", func(pod *corev1.Pod) { pod.Finalizers = []string{"lab.test/kept"} }))
	lab.Check(t, l.Client.Pods(l.Namespace).Delete(t.Context(), "lastcall-controller", metav1.DeleteOptions{}))
	operate(t, l.Admin, nil, "doctor", "-n", l.Namespace).exits(1, "fail  pods: none is running")
}

func TestDoctorFailsAStepThatAzureDoesNotHave(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Node(lab.NodeSpec{Cloud: lab.Azure, Labels: map[string]string{"pool": l.Namespace}})
	config := filepath.Join(t.TempDir(), "lastcall.yaml")
	lab.Check(t, os.WriteFile(config, fmt.Appendf(nil, "sources: {nodeAge: {nodeSelector: pool=%s}}", l.Namespace), 0o600))
	operate(t, l.Admin, nil, "doctor", "--config", config).exits(1, "fail  instance.terminate: it does not work on Azure")
}
