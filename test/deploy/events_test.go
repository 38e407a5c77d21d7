package deploy_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

func TestHTTPSourceGetsAServiceAndItsTypes(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	installed := install(t, l, `
secrets: [token]
eventTypes: {gpu-fault: {effect: reboot}}
agent: {enabled: false}
controller:
  sources: {http: {listen: ":9000", token: "${file:/secrets/token/token}"}}
  pipelines: [{name: gpu, events: [gpu-fault], steps: [{uses: cordon}]}]`)
	service, err := l.Client.Services(l.Namespace).Get(t.Context(), installed.get(t, "Service", "events").Metadata.Name)
	lab.Check(t, err)
	port := installed.pod(t, "controller").Spec.Containers[0].Ports[1]
	if got := service.Spec.Ports[0]; got.Port != 9000 || got.TargetPort.StrVal != port.Name || port.ContainerPort != 9000 {
		t.Errorf("the Service has the port %+v, and the pod %+v", got, port)
	}
	if got := warnings(t, installed.config(t, "controller")); len(got) != 1 || !strings.Contains(got[0], "/secrets/token/token") {
		t.Errorf("the configuration has the warnings %q", got)
	}
}

func TestWindowsAgentIsAHostProcessPodThatTheAPIServerAccepts(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	installed := install(t, l, "{preset: aws, agent: {windows: {enabled: true}}}")
	template, linux := installed.get(t, "DaemonSet", "-win").Spec.Template, installed.pod(t, "agent")
	if spec := template.Spec; spec.NodeSelector[corev1.LabelOSStable] != "windows" || linux.Spec.NodeSelector[corev1.LabelOSStable] != "linux" ||
		!*spec.SecurityContext.WindowsOptions.HostProcess || spec.Containers[0].Image != linux.Spec.Containers[0].Image+"-windows" {
		t.Errorf("the pod is %+v", spec)
	}
	template.Name = "agent"
	_, err := l.Client.Pods(l.Namespace).Create(t.Context(), &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec})
	lab.Check(t, err)
}
