package placement

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lastcall-dev/lastcall/internal/deps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/lastcall-dev/lastcall/engine"
)

// Selection is the pods that meet all of its conditions.
type Selection struct {
	Namespaces      []string `json:"namespaces" doc:"Only pods in one of these namespaces."`
	Selector        string   `json:"selector" format:"selector" doc:"Only pods whose labels match, as in \"app=web,tier!=cache\"."`
	PriorityClasses []string `json:"priorityClasses" doc:"Only pods of one of these priority classes."`
}

// Empty reports whether it has no condition.
func (s Selection) Empty() bool {
	return len(s.Namespaces) == 0 && len(s.PriorityClasses) == 0 && strings.TrimSpace(s.Selector) == ""
}

// Matcher is a selection that is ready for use. The zero value is empty.
type Matcher struct {
	Selection
	selector labels.Selector
}

// Compile checks the selection, which is the setting at path.
func (s Selection) Compile(path string) (Matcher, error) {
	var faults []error
	selector, err := labels.Parse(s.Selector)
	if err != nil {
		faults = append(faults, engine.Invalid(path+".selector", "is not a label selector: %v", err))
	}
	for i, namespace := range s.Namespaces {
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			faults = append(faults, engine.Invalid(fmt.Sprintf("%s.namespaces.%d", path, i), "%q is not the name of a namespace: list each one in full", namespace))
		}
	}
	return Matcher{s, selector}, errors.Join(faults...)
}

// Match reports whether the pod meets every condition.
func (m Matcher) Match(pod *corev1.Pod) bool {
	return (len(m.Namespaces) == 0 || slices.Contains(m.Namespaces, pod.Namespace)) &&
		(len(m.PriorityClasses) == 0 || slices.Contains(m.PriorityClasses, pod.Spec.PriorityClassName)) &&
		(m.selector == nil || m.selector.Matches(labels.Set(pod.Labels)))
}

// Matchers are alternatives.
type Matchers []Matcher

// CompileAll checks the list that is the setting at path. Each entry needs a condition.
func CompileAll(path string, selections []Selection) (Matchers, error) {
	var matchers Matchers
	var faults []error
	for i, s := range selections {
		path := fmt.Sprintf("%s.%d", path, i)
		if s.Empty() {
			faults = append(faults, engine.Invalid(path, "would select every pod: set namespaces, selector or priorityClasses"))
		}
		matcher, err := s.Compile(path)
		matchers, faults = append(matchers, matcher), append(faults, err)
	}
	return matchers, errors.Join(faults...)
}

// Match reports whether any of them selects the pod.
func (ms Matchers) Match(pod *corev1.Pod) bool {
	return slices.ContainsFunc(ms, func(m Matcher) bool { return m.Match(pod) })
}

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
