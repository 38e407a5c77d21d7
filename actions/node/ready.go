package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

type readyConfig struct {
	StartupTaints []string `json:"startupTaints" doc:"Keys of taints that must be gone too, such as node.cilium.io/agent-not-ready."`
	Selector      string   `json:"selector" format:"selector" doc:"A label selector that the Node must match too."`
}

type readyOutputs struct {
	Node string `json:"node" doc:"The Node's name. It is empty for a launch into a warm pool."`
}

func (c readyConfig) validate() error {
	var faults []error
	for i, key := range c.StartupTaints {
		if key != "" {
			faults = append(faults, checkKey("startupTaints."+strconv.Itoa(i), key))
		}
	}
	if _, err := labels.Parse(c.Selector); err != nil {
		faults = append(faults, engine.Invalid("selector", "not a label selector: %v", err))
	}
	return errors.Join(faults...)
}

// lacks says what there is still to wait for, or nothing.
func (c readyConfig) lacks(instance string, node *corev1.Node) string {
	if node == nil {
		return instance + " has no Node yet"
	}
	if !kube.Ready(node) {
		return node.Name + " is not Ready"
	}
	for _, taint := range node.Spec.Taints {
		if slices.Contains(c.StartupTaints, taint.Key) {
			return node.Name + " still has the taint " + taint.Key
		}
	}
	if selector, err := labels.Parse(c.Selector); err != nil || !selector.Matches(labels.Set(node.Labels)) {
		return node.Name + " does not match " + c.Selector
	}
	return ""
}

func toWarmPool(event engine.Event) bool { return event.Attributes["Destination"] == "WarmPool" }

// Ready returns the node.ready action.
func Ready(d *deps.Deps) *engine.Action {
	return engine.Define(engine.Definition[readyConfig, readyOutputs]{
		Name:    "node.ready",
		Summary: "Waits until the instance has joined the cluster and its Node is Ready.",
		Doc: "Put it before `lifecycle.complete` in a launch pipeline, so that an instance refresh goes on only once the new node can take pods. " +
			"An instance that is launched into a warm pool does not join, so the step does not wait for it.",
		Validate: readyConfig.validate,
		Run: func(ctx context.Context, call *engine.Call, c readyConfig) (readyOutputs, error) {
			if toWarmPool(call.Event) {
				return readyOutputs{}, nil
			}
			return awaitReady(ctx, d.Nodes, call, c)
		},
		Plan: func(_ context.Context, call *engine.Call, c readyConfig) (engine.Plan, error) {
			if toWarmPool(call.Event) {
				return engine.Plan{Summary: "go on at once: the instance is bound for a warm pool"}, nil
			}
			if lack := c.lacks(call.Event.InstanceID, d.Nodes.Find(call.Event.InstanceID)); lack != "" {
				return engine.Plan{Summary: "wait: " + lack}, nil
			}
			return engine.Plan{Summary: "go on at once: the Node is Ready"}, nil
		},
	})
}

func awaitReady(ctx context.Context, nodes *kube.NodeCache, call *engine.Call, c readyConfig) (readyOutputs, error) {
	changed := make(chan struct{}, 1)
	defer nodes.Subscribe(func(_, _ *corev1.Node) { timeutil.Wake(changed) })()
	for told := ""; ; {
		node := nodes.Find(call.Event.InstanceID)
		lack := c.lacks(call.Event.InstanceID, node)
		if lack == "" {
			return readyOutputs{node.Name}, nil
		}
		if lack != told {
			told = lack
			call.Progress(lack)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return readyOutputs{}, fmt.Errorf("%s: %w", lack, context.Cause(ctx))
		}
	}
}
