package placement

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
)

// Filter is the setting that leaves pods out of a step. Embed it in an action's own.
type Filter struct {
	Skip []Selection `json:"skip" doc:"Pods to leave out. If the drain has a skip list, give the same here."`
}

// Validate refuses a selection that is malformed or has no condition.
func (f Filter) Validate() error {
	_, err := CompileAll("skip", f.Skip)
	return err
}

// Pods lists a node's active pods, less the skipped ones and our own, which no drain evicts.
func (f Filter) Pods(ctx context.Context, d *deps.Deps, node string) ([]*corev1.Pod, error) {
	skip, err := CompileAll("skip", f.Skip)
	if err != nil {
		return nil, engine.Permanent(err)
	}
	pods, err := d.Kube.Pods("").List(ctx, OnNode(node))
	if err != nil {
		return nil, fmt.Errorf("listing the pods of %s: %w", node, err)
	}
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !Active(pod) || Own(d, pod) || skip.Match(pod) }), nil
}
