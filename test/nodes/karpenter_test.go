//go:build linux && nodes

package nodes_test

import (
	"context"
	"fmt"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
	"github.com/lastcall-dev/lastcall/test/internal/nodelab"
)

// KARPENTER_BIN names Karpenter with its kwok provider, and KARPENTER_CRDS a folder with its CRDs.
func TestNoRequestFailsWhenKarpenterItselfRemovesTheNode(t *testing.T) {
	program := os.Getenv("KARPENTER_BIN")
	if program == "" {
		t.Skip("KARPENTER_BIN is not set")
	}
	for _, spread := range []bool{false, true} {
		t.Run(fmt.Sprint("spread=", spread), func(t *testing.T) {
			r := assisting(t, nodes{cluster.Stays})
			kubectl := func(stdin string, args ...string) string {
				out, err := r.Kubectl(t.Context(), stdin, args...)
				lab.Check(t, err)
				return out
			}
			node, err := cluster.AddNode(t.Context(), nodelab.NodeOptions{})
			lab.Check(t, err)
			// Karpenter deletes the Node.
			t.Cleanup(func() { _ = node.Remove(context.Background()) })
			kubectl("", "apply", "--server-side", "--filename", os.Getenv("KARPENTER_CRDS"))
			kubectl("", "wait", "--for=condition=Established", "crd", "--all")

			// The claim is of a machine that Karpenter has launched already.
			uid := kubectl(fmt.Sprintf(`{"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": {"name": %q, "finalizers": ["karpenter.sh/termination"]},
				"spec": {"terminationGracePeriod": "10m", "requirements": [], "nodeClassRef": {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"}}}`, node.Name),
				"create", "--filename=-", "--output=jsonpath={.metadata.uid}")
			done := func(condition string) string {
				return fmt.Sprintf(`{"type": %q, "reason": %[1]q, "message": "", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}`, condition)
			}
			kubectl("", "patch", "nodeclaim", node.Name, "--subresource=status", "--type=merge", fmt.Sprintf(`--patch={"status": {"nodeName": %q, "providerID": %q, "conditions": [%s, %s, %s]}}`,
				node.Name, r.GetNode(node.Name).Spec.ProviderID, done("Launched"), done("Registered"), done("Initialized")))
			r.EditNode(node.Name, func(n *corev1.Node) {
				n.Labels["karpenter.kwok.sh/kwoknodeclass"], n.Finalizers = "default", []string{"karpenter.sh/termination"}
				n.OwnerReferences = []metav1.OwnerReference{{APIVersion: "karpenter.sh/v1", Kind: "NodeClaim", Name: node.Name, UID: types.UID(uid)}}
			})
			karpenter := lab.Start(t, lab.Command{Program: program, Env: []string{"KUBECONFIG=" + r.Admin.Kubeconfig, "DISABLE_LEADER_ELECTION=true"}})
			lab.Check(t, karpenter.WaitHTTP(t.Context(), "http://127.0.0.1:8081/readyz"))

			replicas, minAvailable := nodes{node, node}, int32(0)
			if spread {
				replicas, minAvailable = append(replicas, cluster.Stays, cluster.Stays), 3
			}
			var run engine.RunRecord
			r.wantNoFailure(r.remove(r.deploy(lab.PodSpec{}, minAvailable, replicas), node, func(*nodelab.Node) error {
				ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
				defer cancel()
				kubectl("", "delete", "nodeclaim", node.Name, "--wait=false")
				kube.Follow(ctx, r.Client.Nodes(), kube.Named(node.Name), kube.Follower[corev1.Node]{Delete: func(last *corev1.Node) { run = r.lastRunOn(last); cancel() }})
				return nil
			}))
			if run.Event.Attributes["remover"] != "karpenter" || run.Deadline().IsZero() {
				t.Errorf("the run was %+v", run)
			}
		})
	}
}
