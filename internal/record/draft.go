package record

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// draft is a Node with changes that are yet to be written.
type draft struct {
	node          *corev1.Node
	unschedulable bool
	taints        []corev1.Taint
	// labels holds only those that change. Nil removes one.
	labels map[string]*string
}

func newDraft(node *corev1.Node) *draft {
	return &draft{node: node, unschedulable: node.Spec.Unschedulable, taints: slices.Clone(node.Spec.Taints), labels: map[string]*string{}}
}

func (d *draft) label(key string) *string {
	if value, changed := d.labels[key]; changed {
		return value
	}
	if value, ok := d.node.Labels[key]; ok {
		return &value
	}
	return nil
}

// taint returns the index of the taint with this key and effect, or -1.
func (d *draft) taint(key string, effect corev1.TaintEffect) int {
	return slices.IndexFunc(d.taints, func(t corev1.Taint) bool { return t.Key == key && t.Effect == effect })
}

// nodePatch is a JSON merge patch. Its resource version makes it conditional.
type nodePatch struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion"`
		Labels          map[string]*string `json:"labels,omitempty"`
		Annotations     map[string]string  `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec struct {
		Unschedulable *bool           `json:"unschedulable,omitempty"`
		Taints        *[]corev1.Taint `json:"taints,omitempty"`
	} `json:"spec,omitzero"`
}

func (d *draft) patch(record string) nodePatch {
	var p nodePatch
	p.Metadata.ResourceVersion, p.Metadata.Labels = d.node.ResourceVersion, d.labels
	if record != "" {
		p.Metadata.Annotations = map[string]string{Annotation: record}
	}
	if d.unschedulable != d.node.Spec.Unschedulable {
		p.Spec.Unschedulable = &d.unschedulable
	}
	if !slices.Equal(d.taints, d.node.Spec.Taints) {
		p.Spec.Taints = &d.taints
	}
	return p
}
