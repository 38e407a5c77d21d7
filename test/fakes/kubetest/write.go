package kubetest

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

func (c *Cluster) create(t *table, object Object, manager string) (Object, error) {
	c.serial++
	if object.GetName() == "" && object.GetGenerateName() != "" {
		object.SetName(fmt.Sprintf("%.58s%05d", object.GetGenerateName(), c.serial))
	}
	if object.GetUID() == "" {
		object.SetUID(types.UID(fmt.Sprintf("00000000-0000-4000-8000-%012d", c.serial)))
	}
	if object.GetCreationTimestamp().Time.IsZero() {
		object.SetCreationTimestamp(now())
	}
	object.SetGeneration(max(1, object.GetGeneration()))
	if pod, ok := object.(*corev1.Pod); ok {
		defaultPod(pod)
	}
	if err := errors.Join(c.admit(t, object.GetNamespace(), object.GetName()), t.validate(object)); err != nil {
		return nil, err
	}
	if t.objects[keyOf(object)] != nil {
		return nil, apierrors.NewAlreadyExists(t.resource, object.GetName())
	}
	trackCordon(nil, object, manager)
	c.commit(t, nil, object)
	return object, nil
}

func defaultPod(pod *corev1.Pod) {
	if pod.Spec.TerminationGracePeriodSeconds == nil {
		pod.Spec.TerminationGracePeriodSeconds = new(int64(corev1.DefaultTerminationGracePeriodSeconds))
	}
	if pod.Status.Phase == "" {
		pod.Status.Phase = corev1.PodPending
	}
}

// now has the precision of a timestamp on the wire.
func now() metav1.Time { return metav1.NewTime(time.Now().Truncate(time.Second)) }

// update replaces an object, except for what belongs to the server or to another subresource.
func (c *Cluster) update(t *table, old, object Object, r Request) (Object, error) {
	if uid := object.GetUID(); uid != "" && uid != old.GetUID() {
		return nil, t.wrongUID(old, uid)
	}
	if version := object.GetResourceVersion(); version != "" && version != old.GetResourceVersion() {
		return nil, t.wrongVersion(old)
	}
	if r.Subresource == "status" {
		// A pod's annotations can be written through its status.
		annotations := object.GetAnnotations()
		object = withStatus(clone(old), object)
		if pod, ok := object.(*corev1.Pod); ok {
			pod.Annotations = annotations
			c.defend(old.(*corev1.Pod), pod)
		}
	} else {
		object = withStatus(object, old)
	}
	return c.replace(t, old, object, r.manager())
}

func (c *Cluster) replace(t *table, old, object Object, manager string) (Object, error) {
	object.GetObjectKind().SetGroupVersionKind(t.kind)
	object.SetNamespace(old.GetNamespace())
	object.SetName(old.GetName())
	object.SetUID(old.GetUID())
	object.SetResourceVersion(old.GetResourceVersion())
	object.SetCreationTimestamp(old.GetCreationTimestamp())
	object.SetDeletionTimestamp(old.GetDeletionTimestamp())
	object.SetDeletionGracePeriodSeconds(old.GetDeletionGracePeriodSeconds())
	object.SetGeneration(old.GetGeneration())
	if spec := member(old, "Spec"); spec.IsValid() && !equality.Semantic.DeepEqual(spec.Interface(), member(object, "Spec").Interface()) {
		object.SetGeneration(old.GetGeneration() + 1)
	}
	if err := t.validate(object); err != nil {
		return nil, err
	}
	trackCordon(old, object, manager)
	switch {
	case equality.Semantic.DeepEqual(old, object):
		return old, nil
	case finalized(object):
		c.commit(t, old, nil)
	default:
		c.commit(t, old, object)
	}
	return object, nil
}

func member(object Object, name string) reflect.Value {
	return reflect.ValueOf(object).Elem().FieldByName(name)
}

func withStatus(object, from Object) Object {
	if status := member(object, "Status"); status.IsValid() {
		status.Set(member(from, "Status"))
	}
	return object
}

func (c *Cluster) patch(t *table, old Object, r Request) (Object, error) {
	document, err := json.Marshal(old)
	if err != nil {
		return nil, err
	}
	switch types.PatchType(r.ContentType) {
	case types.MergePatchType:
		document, err = jsonpatch.MergePatch(document, r.Body)
	case types.StrategicMergePatchType:
		document, err = strategicpatch.StrategicMergePatch(document, r.Body, t.blank())
	case types.JSONPatchType:
		var operations jsonpatch.Patch
		if operations, err = jsonpatch.DecodePatch(r.Body); err != nil {
			break
		}
		if document, err = operations.Apply(document); err != nil {
			return nil, Status(http.StatusUnprocessableEntity)
		}
	default:
		return nil, Status(http.StatusUnsupportedMediaType)
	}
	object := t.blank()
	if err == nil {
		err = json.Unmarshal(document, object)
	}
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	// Unlike an update's, a patch's UID is no precondition: it is an edit to a fixed field.
	if uid := object.GetUID(); uid != "" && uid != old.GetUID() && object.GetResourceVersion() == old.GetResourceVersion() {
		return nil, t.immutableUID(object)
	}
	return c.update(t, old, object, r)
}

// trackCordon keeps the one managed field that lastcall reads.
func trackCordon(old, object Object, manager string) {
	node, ok := object.(*corev1.Node)
	if !ok {
		return
	}
	switch before, _ := old.(*corev1.Node); {
	case !node.Spec.Unschedulable:
		node.ManagedFields = nil
	case before != nil && before.Spec.Unschedulable:
		node.ManagedFields = before.ManagedFields
	default:
		owned := &metav1.FieldsV1{}
		_ = owned.UnmarshalJSON([]byte(`{"f:spec":{"f:unschedulable":{}}}`)) // It only copies the bytes.
		node.ManagedFields = []metav1.ManagedFieldsEntry{{
			Manager: manager, Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: "v1",
			Time: new(now()), FieldsType: "FieldsV1", FieldsV1: owned,
		}}
	}
}
