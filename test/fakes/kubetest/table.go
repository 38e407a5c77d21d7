package kubetest

import (
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/lastcall-dev/lastcall/internal/kube"
)

// Object is any API object.
type Object interface {
	metav1.Object
	runtime.Object
}

// table holds one resource. A stored object is never written to again.
type table struct {
	resource schema.GroupResource
	kind     schema.GroupVersionKind
	goType   reflect.Type
	objects  map[string]Object

	// history has every change after the version in compacted.
	history   []change
	compacted int64
	changed   chan struct{}
}

// change has no old object for a creation, and no current one for a deletion.
type change struct {
	version      int64
	old, current Object
}

func newTables() map[string]*table {
	tables := map[string]*table{}
	for kind, goType := range kube.Scheme().AllKnownTypes() {
		if _, stored := reflect.New(goType).Interface().(Object); stored && kind.Kind != "Eviction" {
			plural, _ := meta.UnsafeGuessKindToResource(kind)
			tables[plural.Resource] = &table{
				resource: plural.GroupResource(), kind: kind, goType: goType,
				objects: map[string]Object{}, changed: make(chan struct{}),
			}
		}
	}
	return tables
}

func (c *Cluster) tableOf(object any) *table {
	for _, t := range c.tables {
		if t.goType == reflect.TypeOf(object).Elem() {
			return t
		}
	}
	panic("kubetest: no resource holds a " + reflect.TypeOf(object).String())
}

func (t *table) blank() Object { return reflect.New(t.goType).Interface().(Object) }

func (t *table) get(namespace, name string) (Object, error) {
	if object := t.objects[namespace+"/"+name]; object != nil {
		return object, nil
	}
	return nil, apierrors.NewNotFound(t.resource, name)
}

func (t *table) selected(s selection) []Object {
	var objects []Object
	for _, key := range slices.Sorted(maps.Keys(t.objects)) {
		if s.has(t.objects[key]) {
			objects = append(objects, t.objects[key])
		}
	}
	return objects
}

// commit stores a change and wakes the watches.
func (c *Cluster) commit(t *table, old, current Object) {
	c.version++
	if current == nil {
		delete(t.objects, keyOf(old))
	} else {
		current.SetResourceVersion(strconv.FormatInt(c.version, 10))
		current.GetObjectKind().SetGroupVersionKind(t.kind)
		t.objects[keyOf(current)] = current
	}
	const kept = 10_000
	if t.history = append(t.history, change{c.version, old, current}); len(t.history) > 2*kept {
		t.compacted, t.history = t.history[kept-1].version, slices.Clone(t.history[kept:])
	}
	close(t.changed)
	t.changed = make(chan struct{})
	if _, isPod := t.blank().(*corev1.Pod); isPod {
		before, _ := old.(*corev1.Pod)
		after, _ := current.(*corev1.Pod)
		c.tend(before, after)
	}
}

func keyOf(object Object) string { return object.GetNamespace() + "/" + object.GetName() }

func clone[T Object](object T) T { return object.DeepCopyObject().(T) }

// selection is what a list or a watch asks for. Its zero value is everything.
type selection struct {
	namespace string
	labels    labels.Selector
	fields    fields.Selector
}

func (t *table) selection(r Request) (s selection, err error) {
	s.namespace = r.Namespace
	if s.labels, err = labels.Parse(r.Query.Get("labelSelector")); err != nil {
		return s, apierrors.NewBadRequest(err.Error())
	}
	if s.fields, err = fields.ParseSelector(r.Query.Get("fieldSelector")); err != nil {
		return s, apierrors.NewBadRequest(err.Error())
	}
	for _, term := range s.fields.Requirements() {
		if !fieldsOf(t.blank()).Has(term.Field) {
			return s, apierrors.NewBadRequest("field label not supported: " + term.Field)
		}
	}
	return s, nil
}

func (s selection) has(object Object) bool {
	return object != nil && (s.namespace == "" || s.namespace == object.GetNamespace()) &&
		(s.labels == nil || s.labels.Matches(labels.Set(object.GetLabels()))) &&
		(s.fields == nil || s.fields.Matches(fieldsOf(object)))
}

func fieldsOf(object Object) fields.Set {
	set := fields.Set{"metadata.name": object.GetName(), "metadata.namespace": object.GetNamespace()}
	switch o := object.(type) {
	case *corev1.Pod:
		set["spec.nodeName"], set["status.phase"] = o.Spec.NodeName, string(o.Status.Phase)
	case *corev1.Node:
		set["spec.unschedulable"] = strconv.FormatBool(o.Spec.Unschedulable)
	case *corev1.Event:
		set["involvedObject.kind"], set["involvedObject.name"] = o.InvolvedObject.Kind, o.InvolvedObject.Name
		set["involvedObject.uid"], set["reason"], set["type"] = string(o.InvolvedObject.UID), o.Reason, o.Type
	}
	return set
}

type page struct {
	metav1.TypeMeta
	Metadata metav1.ListMeta `json:"metadata"`
	Items    []Object        `json:"items"`
}

// list serves every page of a list as of its first, like the real server.
func (c *Cluster) list(t *table, r Request) (*page, error) {
	s, err := t.selection(r)
	if err != nil {
		return nil, err
	}
	version, after, continued := strings.Cut(r.Query.Get("continue"), " ")
	if continued {
		at, _ := strconv.ParseInt(version, 10, 64)
		if t, err = t.asOf(at); err != nil {
			return nil, err
		}
	} else {
		version = strconv.FormatInt(c.version, 10)
	}
	p := &page{Metadata: metav1.ListMeta{ResourceVersion: version}}
	p.SetGroupVersionKind(t.kind.GroupVersion().WithKind(t.kind.Kind + "List"))
	p.Items = slices.DeleteFunc(t.selected(s), func(o Object) bool { return keyOf(o) <= after })
	if limit, _ := strconv.Atoi(r.Query.Get("limit")); limit > 0 && len(p.Items) > limit {
		p.Items, p.Metadata.Continue = p.Items[:limit], version+" "+keyOf(p.Items[limit-1])
	}
	return p, nil
}

func (t *table) asOf(version int64) (*table, error) {
	changes, err := t.since(version)
	past := &table{kind: t.kind, objects: maps.Clone(t.objects)}
	for _, ch := range slices.Backward(changes) {
		if ch.old == nil {
			delete(past.objects, keyOf(ch.current))
		} else {
			past.objects[keyOf(ch.old)] = ch.old
		}
	}
	return past, err
}

func (t *table) since(version int64) ([]change, error) {
	if version < t.compacted {
		return nil, apierrors.NewResourceExpired("too old resource version: " + strconv.FormatInt(version, 10))
	}
	first, _ := slices.BinarySearchFunc(t.history, version+1, func(ch change, v int64) int { return int(ch.version - v) })
	return t.history[first:], nil
}
