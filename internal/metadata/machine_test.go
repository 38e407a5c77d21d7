package metadata_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/metadata"
	"github.com/lastcall-dev/lastcall/test/fakes/depstest"
)

func TestNodeNamesTheMachineWithoutTheMetadataService(t *testing.T) {
	d, _ := depstest.New(t, nil)
	d.NodeName, d.Nodes = "custom", kube.NewNodeCache(nil, "custom")
	d.Nodes.Observe(&corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "custom", ResourceVersion: "1"},
		Spec:       corev1.NodeSpec{ProviderID: "aws:///us-east-1b/i-0abc"},
	})
	m, sink := metadata.NewMachine(d.Nodes, d.NodeName, "imds", "aws"), &depstest.Sink{}
	m.Report(sink, engine.SpotInterruption, []engine.Event{{}})
	if live, _ := sink.Live("i-0abc", engine.SpotInterruption); len(live) != 1 || live[0].Zone != "us-east-1b" {
		t.Errorf("got %+v", live)
	}
	if err := m.Agrees(kube.Instance{ID: "i-0abc"}); err != nil {
		t.Error(err)
	}
	if err := m.Agrees(kube.Instance{ID: "i-0def"}); err == nil || !strings.Contains(err.Error(), "NODE_NAME") {
		t.Errorf("for another machine's Node, got %v", err)
	}
}
