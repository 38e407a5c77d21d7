package kubetest

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func (t *table) validate(object Object) error {
	metadata := field.NewPath("metadata")
	faults := slices.Concat(
		metavalidation.ValidateLabels(object.GetLabels(), metadata.Child("labels")),
		apivalidation.ValidateAnnotations(object.GetAnnotations(), metadata.Child("annotations")),
		apivalidation.ValidateOwnerReferences(object.GetOwnerReferences(), metadata.Child("ownerReferences")),
	)
	for _, message := range apivalidation.NameIsDNSSubdomain(object.GetName(), false) {
		faults = append(faults, field.Invalid(metadata.Child("name"), object.GetName(), message))
	}
	if node, ok := object.(*corev1.Node); ok {
		faults = append(faults, validateTaints(node.Spec.Taints)...)
	}
	if len(faults) > 0 {
		return apierrors.NewInvalid(t.kind.GroupKind(), object.GetName(), faults)
	}
	return nil
}

func validateTaints(taints []corev1.Taint) (faults field.ErrorList) {
	effects := []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}
	for i, taint := range taints {
		path := field.NewPath("spec", "taints").Index(i)
		faults = append(faults, metavalidation.ValidateLabels(map[string]string{taint.Key: taint.Value}, path)...)
		if !slices.Contains(effects, taint.Effect) {
			faults = append(faults, field.NotSupported(path.Child("effect"), taint.Effect, effects))
		}
		if slices.ContainsFunc(taints[:i], func(earlier corev1.Taint) bool { return taint.MatchTaint(&earlier) }) {
			faults = append(faults, field.Duplicate(path, taint.ToString()))
		}
	}
	return faults
}

// admit refuses new content, evictions included, in a namespace that is being
// deleted. A namespace need not exist to be used.
func (c *Cluster) admit(t *table, namespace, name string) error {
	found, _ := c.tables["namespaces"].objects["/"+namespace].(*corev1.Namespace)
	if found == nil || found.Status.Phase != corev1.NamespaceTerminating {
		return nil
	}
	reason := fmt.Errorf("unable to create new content in namespace %s because it is being terminated", namespace)
	err := apierrors.NewForbidden(t.resource, name, reason)
	err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: corev1.NamespaceTerminatingCause, Message: reason.Error(), Field: "metadata.namespace"}}
	return err
}

func (t *table) wrongUID(object Object, wanted types.UID) error {
	return apierrors.NewConflict(t.resource, object.GetName(),
		fmt.Errorf("the UID in the precondition (%s) does not match the UID in record (%s)", wanted, object.GetUID()))
}

func (t *table) wrongVersion(object Object) error {
	return apierrors.NewConflict(t.resource, object.GetName(), errors.New("the object has been modified"))
}

func (t *table) immutableUID(object Object) error {
	return apierrors.NewInvalid(t.kind.GroupKind(), object.GetName(),
		field.ErrorList{field.Invalid(field.NewPath("metadata", "uid"), object.GetUID(), "field is immutable")})
}
