package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// Objects reaches cluster-scoped objects as JSON, through a struct with only the fields
// that matter. It is for custom resources, and for kinds whose packages are not worth linking.
type Objects[T any] struct {
	Client *Client
	// Path is such as /apis/GROUP/VERSION/RESOURCE.
	Path string
}

// Get reads one object.
func (o Objects[T]) Get(ctx context.Context, name string) (*T, error) {
	out := new(T)
	return out, o.do(ctx, o.request(http.MethodGet, name), out)
}

// Page is a part of a list, which is in order of name.
type Page[T any] struct {
	Metadata metav1.ListMeta `json:"metadata"`
	Items    []T             `json:"items"`
}

// List reads one page. The next is asked for with the Continue of its metadata.
func (o Objects[T]) List(ctx context.Context, options metav1.ListOptions) (*Page[T], error) {
	out := new(Page[T])
	return out, o.do(ctx, o.request(http.MethodGet, "").SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion), out)
}

// Patch changes one object. A server-side apply also makes it, and takes its fields from any other manager.
func (o Objects[T]) Patch(ctx context.Context, name string, kind types.PatchType, patch *T) error {
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	request := o.request(http.MethodPatch, name).SetHeader("Content-Type", string(kind)).Param("fieldManager", FieldManager)
	if kind == types.ApplyPatchType {
		request = request.Param("force", "true")
	}
	return o.do(ctx, request.Body(body), nil)
}

// Delete removes one object.
func (o Objects[T]) Delete(ctx context.Context, name string) error {
	return o.do(ctx, o.request(http.MethodDelete, name), nil)
}

// PodPage reads a page that a pod serves over HTTP, through the API server.
func (c *Client) PodPage(ctx context.Context, pod *corev1.Pod, port, path string) ([]byte, error) {
	result := c.Pods(pod.Namespace).request(http.MethodGet).Name(pod.Name+":"+port).SubResource("proxy").Suffix(path).SetHeader("Accept", "text/plain").Do(ctx)
	body, _ := result.Raw() // Error has the same, with the server's own words
	return body, result.Error()
}

func (o Objects[T]) request(verb, name string) *rest.Request {
	return o.Client.groups[corev1.SchemeGroupVersion].Verb(verb).MaxRetries(0).AbsPath(o.Path, name).SetHeader("Accept", runtime.ContentTypeJSON)
}

func (o Objects[T]) do(ctx context.Context, request *rest.Request, into any) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	result := request.Do(ctx)
	body, _ := result.Raw() // Error has the same, with the server's own words
	if err := result.Error(); err != nil || into == nil {
		return err
	}
	if err := json.Unmarshal(body, into); err != nil {
		return fmt.Errorf("reading the answer from %s: %w", o.Path, err)
	}
	return nil
}
