package lab

import (
	"context"
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// KillNode cuts a machine's power: its pods neither start nor leave, and its Ready condition is Unknown.
func (k *Kubelet) KillNode(ctx context.Context, node string) error {
	k.setDead(node, true)
	return k.SetCondition(ctx, node, corev1.NodeReady, corev1.ConditionUnknown)
}

// RebootNode brings a machine, dead or not, back Ready with a new boot ID.
func (k *Kubelet) RebootNode(ctx context.Context, node string) error {
	k.setDead(node, false)
	return k.editStatus(ctx, node, func(status *corev1.NodeStatus) {
		status.NodeInfo.BootID = UniqueName("boot")
		setCondition(status, corev1.NodeReady, corev1.ConditionTrue)
	})
}

// SetCondition sets one of a node's conditions, Ready among them. Its pods are served as before.
func (k *Kubelet) SetCondition(ctx context.Context, node string, kind corev1.NodeConditionType, value corev1.ConditionStatus) error {
	return k.editStatus(ctx, node, func(status *corev1.NodeStatus) { setCondition(status, kind, value) })
}

func setCondition(status *corev1.NodeStatus, kind corev1.NodeConditionType, value corev1.ConditionStatus) {
	others := slices.DeleteFunc(status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == kind })
	status.Conditions = append(others, nodeCondition(kind, value))
}

func (k *Kubelet) editStatus(ctx context.Context, name string, edit func(*corev1.NodeStatus)) error {
	return Edit(ctx, k.client.Nodes(), name, func(node *corev1.Node) { edit(&node.Status) }, "status")
}

func (k *Kubelet) setDead(node string, dead bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.dead[node] = dead
	for _, s := range k.pods {
		if s.Node == node {
			s.cancel()
			k.advance(s)
		}
	}
}

// heartbeat renews each living node's Lease, without which the node lifecycle
// controller would take it for lost. A round that fails is made up by the next.
func (k *Kubelet) heartbeat() {
	for {
		_, _ = k.client.Nodes().Each(k.ctx, metav1.ListOptions{}, func(node *corev1.Node) {
			k.mu.Lock()
			dead := k.dead[node.Name]
			k.mu.Unlock()
			if !dead {
				k.renewLease(node.Name)
			}
		})
		select {
		case <-k.ctx.Done():
			return
		case <-time.After(5 * time.Second):
		}
	}
}

func (k *Kubelet) renewLease(node string) {
	leases, now := k.client.Leases(corev1.NamespaceNodeLease), metav1.NowMicro()
	patch := fmt.Appendf(nil, `{"spec": {"renewTime": %q}}`, now.UTC().Format(metav1.RFC3339Micro))
	if _, err := leases.Patch(k.ctx, node, types.MergePatchType, patch); apierrors.IsNotFound(err) {
		_, _ = leases.Create(k.ctx, &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Name: node},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: &node, RenewTime: &now},
		})
	}
}
