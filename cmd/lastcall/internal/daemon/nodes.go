package daemon

import (
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/pipelines"
)

// NodeSelector is a source's. Without one that is known, it selects every Node.
func NodeSelector(source pipelines.Source) labels.Selector {
	var settings struct{ NodeSelector string }
	_ = json.Unmarshal(source.Settings, &settings) // without settings it has none
	if selector, err := labels.Parse(settings.NodeSelector); err == nil {
		return selector
	}
	return labels.Everything()
}

// managed tells the Nodes that any of a controller's sources selects. It leaves
// the runs on other Nodes alone, so that a cluster can have a controller for each set.
func managed(sources []pipelines.Source) func(*corev1.Node) bool {
	var selectors []labels.Selector
	for _, source := range sources {
		selectors = append(selectors, NodeSelector(source))
	}
	return func(node *corev1.Node) bool {
		return slices.ContainsFunc(selectors, func(s labels.Selector) bool { return s.Matches(labels.Set(node.Labels)) })
	}
}

// going reports whether a run has started that may take a Node, or its pods, away.
func going(node *corev1.Node) bool {
	stored, _ := record.Read(node) // the store reports a record that cannot be read
	return slices.ContainsFunc(stored.Runs, func(run engine.RunRecord) bool {
		stays := run.Event.Type.Properties().Launch || run.Event.Effect == engine.EffectMigrate
		return run.Live() && !run.Progress.Started.IsZero() && !stays
	})
}
