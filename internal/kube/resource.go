package kube

import (
	"context"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/lastcall-dev/lastcall/engine"
)

// No call may hang for ever on a server that has stopped answering.
const (
	callTimeout = 10 * time.Second
	listTimeout = time.Minute
	// evictTimeout is longer, since the server charges the budget first and does not refund a cancelled eviction.
	evictTimeout = 30 * time.Second
)

// Resource reaches objects of one type. Its errors are the API machinery's
// own, for apierrors.IsNotFound and the like. A call is a span if its context has one.
type Resource[T any] struct {
	client          *rest.RESTClient
	name, namespace string
}

func resource[T any](c *Client, version schema.GroupVersion, name, namespace string) Resource[T] {
	return Resource[T]{c.groups[version], name, namespace}
}

// object is the other view of an API type. A type parameter that said so would have to be spelled out by every caller.
func object[T any](v *T) runtime.Object { return any(v).(runtime.Object) }

// Get reads one object.
func (r Resource[T]) Get(ctx context.Context, name string) (*T, error) {
	return r.one(ctx, "get", name, r.request("GET").Name(name))
}

// GetCached reads one object from the API server's cache, which is quicker and may lag.
func (r Resource[T]) GetCached(ctx context.Context, name string) (*T, error) {
	return r.one(ctx, "get", name, r.request("GET").Name(name).Param("resourceVersion", "0"))
}

// Watch opens one watch. [Follow] keeps one open.
func (r Resource[T]) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	return r.query(options).Watch(ctx)
}

// Create makes an object.
func (r Resource[T]) Create(ctx context.Context, item *T) (*T, error) {
	return r.one(ctx, "create", "", r.write("POST").Body(item))
}

// Update replaces an object, or a subresource of it such as "status".
func (r Resource[T]) Update(ctx context.Context, item *T, subresource ...string) (*T, error) {
	name := any(item).(metav1.Object).GetName()
	return r.one(ctx, "update", name, r.write("PUT").Name(name).SubResource(subresource...).Body(item))
}

// Patch changes an object, or a subresource of it.
func (r Resource[T]) Patch(ctx context.Context, name string, kind types.PatchType, patch []byte, subresource ...string) (*T, error) {
	request := r.write("PATCH").SetHeader("Content-Type", string(kind)).Name(name).SubResource(subresource...)
	return r.one(ctx, "patch", name, request.Body(patch))
}

// Delete removes an object.
func (r Resource[T]) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	return r.do(ctx, "delete", name, r.request("DELETE").Name(name).Body(&options), callTimeout, nil)
}

// Evict asks once for a pod's eviction.
func (c *Client) Evict(ctx context.Context, namespace, name string, options metav1.DeleteOptions) error {
	return c.evict(ctx, newEviction(namespace, name, &options))
}

// OwnEviction is the annotation by which the eviction webhook knows an eviction of lastcall's.
const OwnEviction = "lastcall.dev/own"

// EvictOwn is Evict for a drain of lastcall's, which its eviction webhook does not hold.
func (c *Client) EvictOwn(ctx context.Context, namespace, name string, options metav1.DeleteOptions) error {
	eviction := newEviction(namespace, name, &options)
	eviction.Annotations = map[string]string{OwnEviction: "true"}
	return c.evict(ctx, eviction)
}

// EvictDryRun asks for an eviction that goes through admission and changes nothing.
func (c *Client) EvictDryRun(ctx context.Context, eviction metav1.ObjectMeta) error {
	return c.evict(ctx, &policyv1.Eviction{ObjectMeta: eviction, DeleteOptions: &metav1.DeleteOptions{}}, metav1.DryRunAll)
}

func newEviction(namespace, name string, options *metav1.DeleteOptions) *policyv1.Eviction {
	return &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, DeleteOptions: options}
}

func (c *Client) evict(ctx context.Context, eviction *policyv1.Eviction, dryRun ...string) error {
	namespace, name := eviction.Namespace, eviction.Name
	// The path is in the core group, but the body is of the policy group.
	request := c.groups[policyv1.SchemeGroupVersion].Post().MaxRetries(0).AbsPath("/api/v1").
		Namespace(namespace).Resource("pods").Name(name).SubResource("eviction").Body(eviction)
	for _, stage := range dryRun {
		request.Param("dryRun", stage)
	}
	return c.Pods(namespace).do(ctx, "evict", name, request, evictTimeout, nil)
}

// Denied reports whether an admission webhook or policy refused a request.
func Denied(err error) bool {
	return err != nil && (strings.Contains(err.Error(), "denied the request") || strings.Contains(err.Error(), "denied request"))
}

func (r Resource[T]) request(verb string) *rest.Request {
	return r.client.Verb(verb).MaxRetries(0).NamespaceIfScoped(r.namespace, r.namespace != "").Resource(r.name)
}

func (r Resource[T]) write(verb string) *rest.Request {
	return r.request(verb).Param("fieldManager", FieldManager)
}

func (r Resource[T]) query(options metav1.ListOptions) *rest.Request {
	return r.request("GET").SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

func (r Resource[T]) one(ctx context.Context, verb, name string, request *rest.Request) (*T, error) {
	out := new(T)
	if err := r.do(ctx, verb, name, request, callTimeout, object(out)); err != nil {
		return nil, err
	}
	return out, nil
}

func (r Resource[T]) do(ctx context.Context, verb, name string, request *rest.Request, timeout time.Duration, into runtime.Object) error {
	return r.call(ctx, verb, name, timeout, func(ctx context.Context) error {
		result := request.Do(ctx)
		if into == nil {
			return result.Error()
		}
		return result.Into(into)
	})
}

// call gives a request its span and its timeout.
func (r Resource[T]) call(ctx context.Context, verb, name string, timeout time.Duration, send func(context.Context) error) (err error) {
	if parent := trace.SpanFromContext(ctx); parent.IsRecording() {
		_, span := parent.TracerProvider().Tracer("lastcall").Start(ctx, "k8s "+verb+" "+r.name,
			trace.WithSpanKind(trace.SpanKindClient),
			trace.WithAttributes(attribute.String("k8s.namespace.name", r.namespace), attribute.String("k8s.object.name", name)))
		defer func() {
			if err != nil && !apierrors.IsNotFound(err) {
				span.SetStatus(codes.Error, err.Error())
			}
			span.End()
		}()
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return send(ctx)
}

// Allow is the permission for some verbs on RESOURCE[.GROUP][/SUBRESOURCE], across the cluster.
func Allow(resource string, verbs ...string) engine.Permission {
	return engine.Permission{API: "Kubernetes", Resource: resource, Verbs: verbs}
}

// Named selects the object of this name, or all if it is empty.
func Named(name string) (options metav1.ListOptions) {
	if name != "" {
		options.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()
	}
	return options
}
