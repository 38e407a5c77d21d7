package node

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/kube"
)

type deleted struct {
	Deleted bool `json:"deleted" doc:"False if the Node was already gone."`
}

// Delete returns the node.delete action.
func Delete(d *deps.Deps) *engine.Action {
	return engine.Define(engine.Definition[engine.None, deleted]{
		Name:    "node.delete",
		Summary: "Deletes the Node object.",
		Doc: "The machine stays, unless it is Karpenter's, which terminates the instance of a deleted Node. " +
			"A Node that is already gone is success, and a newer Node of the same name is left alone. " +
			"The run's record is kept on the Node, so steps after this one are not resumed after a crash.",
		Traits:      engine.NeedsNode | engine.Destructive,
		Permissions: []engine.Permission{kube.Allow("nodes", "delete")},
		Run: func(ctx context.Context, call *engine.Call, _ engine.None) (deleted, error) {
			if call.Node.UID == "" {
				return deleted{}, engine.Permanent(errors.New("the Node's UID is not known, so it cannot be told from a successor"))
			}
			err := d.Kube.Nodes().Delete(ctx, call.Node.Name, *metav1.NewPreconditionDeleteOptions(call.Node.UID))
			switch {
			case err == nil:
				return deleted{true}, nil
			case apierrors.IsNotFound(err), apierrors.IsConflict(err):
				return deleted{}, nil
			case apierrors.IsForbidden(err):
				return deleted{}, engine.Permanent(fmt.Errorf("deleting the Node %s, which needs the verb delete on nodes: %w", call.Node.Name, err))
			}
			return deleted{}, fmt.Errorf("deleting the Node %s: %w", call.Node.Name, err)
		},
		Plan: func(_ context.Context, call *engine.Call, _ engine.None) (engine.Plan, error) {
			plan := engine.Plan{Summary: "delete the Node " + call.Node.Name}
			if call.Node.Labels["karpenter.sh/nodepool"] != "" {
				plan.Warnings = []string{"Karpenter would then terminate the instance"}
			}
			return plan, nil
		},
	})
}
