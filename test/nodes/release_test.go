//go:build linux && nodes

package nodes_test

import (
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/placement"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
	"github.com/lastcall-dev/lastcall/test/internal/nodelab"
	"github.com/lastcall-dev/lastcall/test/internal/release"
)

func TestPublishedVersionsInstallUpgradeAndRollBack(t *testing.T) {
	// A release's flags compile every dependency again.
	skipIfShort(t)
	const older, newer = "1.0.0", "1.1.0"
	c := release.NewCheckout(t, nodelab.Registry+"/"+lab.UniqueName("team"))
	for _, version := range []string{older, newer} {
		c.Release(version, "PLATFORMS=linux/"+runtime.GOARCH)
		c.Verify(version)
	}

	r := newRig(t)
	wantRunning := func(version string) {
		t.Helper()
		r.wantHandlersRun(c.Image(version)+"@"+c.Digest(c.Image(version)), version)
	}
	installed = ""
	lab.Check(t, cluster.Uninstall(t.Context()))
	lab.Check(t, cluster.InstallPublished(t.Context(), c.Chart(older), "preset: aws"))
	wantRunning(older)
	lab.Check(t, cluster.UpgradeReusingValues(t.Context(), c.Chart(newer)))
	wantRunning(newer)
	lab.Check(t, cluster.Rollback(t.Context()))
	wantRunning(older)

	pods := r.run(lab.PodSpec{Node: first.Name})
	first.Notice(2 * time.Minute)
	r.awaitOutcome(first, engine.Success)
	r.awaitSignalled(pods[0])
}

// wantHandlersRun wants every agent and controller to run a version, from an image that its kubelet has pulled.
func (r *rig) wantHandlersRun(image, version string) {
	r.t.Helper()
	pods, err := r.Client.Pods(lab.HandlerNamespace).List(r.t.Context(), metav1.ListOptions{})
	lab.Check(r.t, err)
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !placement.Active(pod) })
	if len(pods) != 5 {
		r.t.Errorf("there are %d pods, want three agents and two controllers", len(pods))
	}
	for _, pod := range pods {
		printed, err := r.Kubectl(r.t.Context(), "", "exec", pod.Name, "--namespace", lab.HandlerNamespace, "--", "lastcall", "version")
		lab.Check(r.t, err)
		if got := pod.Spec.Containers[0].Image; got != image || !slices.Contains(strings.Fields(printed), version) {
			r.t.Errorf("%s has the image %s and printed %q; want %s", pod.Name, got, printed, image)
		}
		lab.Eventually(r.t, pod.Spec.NodeName+" to report its pull of "+image, func() bool {
			events, _ := r.Client.Events(lab.HandlerNamespace).List(r.t.Context(), metav1.ListOptions{FieldSelector: "reason=Pulled"})
			return slices.ContainsFunc(events, func(e *corev1.Event) bool {
				return e.Source.Host == pod.Spec.NodeName && strings.Contains(e.Message, `Successfully pulled image "`+image)
			})
		})
	}
}
