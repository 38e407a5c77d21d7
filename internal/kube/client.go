// Package kube is a small typed client for the few Kubernetes resources that
// lastcall uses. It stands in for client-go's clientset and informers, which
// link every API group into a program that runs on every node.
package kube

import (
	"context"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
)

// FieldManager is the name under which the API server files our writes.
const FieldManager = "lastcall"

// Client reaches one API server. It has no rate limit and retries nothing:
// callers bound their own concurrency, and the step runner retries.
type Client struct {
	groups map[schema.GroupVersion]*rest.RESTClient
	clock  *serverClock
}

var kinds = map[schema.GroupVersion][]runtime.Object{
	corev1.SchemeGroupVersion: {
		&corev1.Node{}, &corev1.Pod{}, &corev1.Event{}, &corev1.Namespace{},
		&corev1.PersistentVolumeClaim{}, &corev1.ConfigMap{}, &corev1.Service{},
	},
	discoveryv1.SchemeGroupVersion:     {&discoveryv1.EndpointSlice{}},
	appsv1.SchemeGroupVersion:          {&appsv1.Deployment{}, &appsv1.ReplicaSet{}},
	policyv1.SchemeGroupVersion:        {&policyv1.PodDisruptionBudget{}, &policyv1.Eviction{}},
	coordinationv1.SchemeGroupVersion:  {&coordinationv1.Lease{}},
	storagev1.SchemeGroupVersion:       {&storagev1.VolumeAttachment{}},
	schedulingv1.SchemeGroupVersion:    {&schedulingv1.PriorityClass{}},
	authorizationv1.SchemeGroupVersion: {&authorizationv1.SelfSubjectAccessReview{}, &authorizationv1.SubjectAccessReview{}},
}

// Scheme returns a new scheme of the types that a Client can carry.
func Scheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	for version, objects := range kinds {
		scheme.AddKnownTypes(version, objects...)
		metav1.AddToGroupVersion(scheme, version)
	}
	return scheme
}

// New makes a client, without using the network. It speaks protobuf unless the
// configuration names another content type.
func New(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.QPS = -1
	config.DisableCompression = true
	config.WarningHandler = rest.NoWarnings{}
	config.NegotiatedSerializer = serializer.NewCodecFactory(Scheme()).WithoutConversion()
	if config.UserAgent == "" {
		config.UserAgent = FieldManager
	}
	if config.ContentType == "" {
		config.ContentType = runtime.ContentTypeProtobuf
		config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	}
	findDeadConnections(config)
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, fmt.Errorf("setting up the connection to the Kubernetes API: %w", err)
	}
	c := &Client{groups: map[schema.GroupVersion]*rest.RESTClient{}, clock: &serverClock{RoundTripper: transport}}
	shared := &http.Client{Transport: c.clock}
	for version := range kinds {
		config.GroupVersion, config.APIPath = &version, "/apis"
		if version.Group == "" {
			config.APIPath = "/api"
		}
		if c.groups[version], err = rest.RESTClientForConfigAndClient(config, shared); err != nil {
			return nil, fmt.Errorf("making a client for %s: %w", version, err)
		}
	}
	return c, nil
}

// Nodes reaches the cluster's Nodes.
func (c *Client) Nodes() Resource[corev1.Node] {
	return resource[corev1.Node](c, corev1.SchemeGroupVersion, "nodes", "")
}

// Node reads one for a command, with errors in the words of its user.
func (c *Client) Node(ctx context.Context, name string) (*corev1.Node, error) {
	node, err := c.Nodes().Get(ctx, name)
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("there is no node %s", name)
	} else if err != nil {
		return nil, fmt.Errorf("reading node %s: %w", name, err)
	}
	return node, nil
}

// Namespaces reaches the cluster's Namespaces.
func (c *Client) Namespaces() Resource[corev1.Namespace] {
	return resource[corev1.Namespace](c, corev1.SchemeGroupVersion, "namespaces", "")
}

// Pods reaches the Pods of a namespace. Here and below, "" lists and watches all namespaces.
func (c *Client) Pods(namespace string) Resource[corev1.Pod] {
	return resource[corev1.Pod](c, corev1.SchemeGroupVersion, "pods", namespace)
}

// Events reaches the Events of a namespace.
func (c *Client) Events(namespace string) Resource[corev1.Event] {
	return resource[corev1.Event](c, corev1.SchemeGroupVersion, "events", namespace)
}

// ConfigMaps reaches the ConfigMaps of a namespace.
func (c *Client) ConfigMaps(namespace string) Resource[corev1.ConfigMap] {
	return resource[corev1.ConfigMap](c, corev1.SchemeGroupVersion, "configmaps", namespace)
}

// Services reaches the Services of a namespace.
func (c *Client) Services(namespace string) Resource[corev1.Service] {
	return resource[corev1.Service](c, corev1.SchemeGroupVersion, "services", namespace)
}

// EndpointSlices reaches the EndpointSlices of a namespace.
func (c *Client) EndpointSlices(namespace string) Resource[discoveryv1.EndpointSlice] {
	return resource[discoveryv1.EndpointSlice](c, discoveryv1.SchemeGroupVersion, "endpointslices", namespace)
}

// Claims reaches the PersistentVolumeClaims of a namespace.
func (c *Client) Claims(namespace string) Resource[corev1.PersistentVolumeClaim] {
	return resource[corev1.PersistentVolumeClaim](c, corev1.SchemeGroupVersion, "persistentvolumeclaims", namespace)
}

// Budgets reaches the PodDisruptionBudgets of a namespace.
func (c *Client) Budgets(namespace string) Resource[policyv1.PodDisruptionBudget] {
	return resource[policyv1.PodDisruptionBudget](c, policyv1.SchemeGroupVersion, "poddisruptionbudgets", namespace)
}

// Deployments reaches the Deployments of a namespace.
func (c *Client) Deployments(namespace string) Resource[appsv1.Deployment] {
	return resource[appsv1.Deployment](c, appsv1.SchemeGroupVersion, "deployments", namespace)
}

// ReplicaSets reaches the ReplicaSets of a namespace.
func (c *Client) ReplicaSets(namespace string) Resource[appsv1.ReplicaSet] {
	return resource[appsv1.ReplicaSet](c, appsv1.SchemeGroupVersion, "replicasets", namespace)
}

// Leases reaches the Leases of a namespace.
func (c *Client) Leases(namespace string) Resource[coordinationv1.Lease] {
	return resource[coordinationv1.Lease](c, coordinationv1.SchemeGroupVersion, "leases", namespace)
}

// VolumeAttachments reaches the cluster's VolumeAttachments.
func (c *Client) VolumeAttachments() Resource[storagev1.VolumeAttachment] {
	return resource[storagev1.VolumeAttachment](c, storagev1.SchemeGroupVersion, "volumeattachments", "")
}

// PriorityClasses reaches the cluster's PriorityClasses.
func (c *Client) PriorityClasses() Resource[schedulingv1.PriorityClass] {
	return resource[schedulingv1.PriorityClass](c, schedulingv1.SchemeGroupVersion, "priorityclasses", "")
}

// AccessReviews asks, through Create, what this client may do.
func (c *Client) AccessReviews() Resource[authorizationv1.SelfSubjectAccessReview] {
	return resource[authorizationv1.SelfSubjectAccessReview](c, authorizationv1.SchemeGroupVersion, "selfsubjectaccessreviews", "")
}

// SubjectReviews asks, through Create, what somebody else may do.
func (c *Client) SubjectReviews() Resource[authorizationv1.SubjectAccessReview] {
	return resource[authorizationv1.SubjectAccessReview](c, authorizationv1.SchemeGroupVersion, "subjectaccessreviews", "")
}
