package kubetest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"

	authorizationv1 "k8s.io/api/authorization/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"

	"github.com/lastcall-dev/lastcall/internal/kube"
)

// decoder reads JSON and protobuf. Replies are always JSON, which every client accepts.
var decoder = serializer.NewCodecFactory(kube.Scheme()).UniversalDeserializer()

// ServeHTTP answers a request from the network.
func (c *Cluster) ServeHTTP(w http.ResponseWriter, in *http.Request) {
	response, err := c.RoundTrip(in)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	defer func() { _ = response.Body.Close() }()
	for name, values := range response.Header {
		w.Header()[name] = values
	}
	w.WriteHeader(response.StatusCode)
	out := flushing{w}
	// The empty write sends the header. Either can fail only if the client has left.
	_, _ = out.Write(nil)
	_, _ = io.Copy(out, response.Body)
}

type flushing struct{ http.ResponseWriter }

func (f flushing) Write(p []byte) (int, error) {
	n, err := f.ResponseWriter.Write(p)
	return n, errors.Join(err, http.NewResponseController(f.ResponseWriter).Flush())
}

// RoundTrip answers a request from this process.
func (c *Cluster) RoundTrip(in *http.Request) (*http.Response, error) {
	response := &http.Response{StatusCode: http.StatusOK, Request: in, Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}}}
	r, err := parse(in)
	if err == nil {
		response.Body, err = c.answer(in.Context(), r)
	}
	refusal, refused := errors.AsType[*apierrors.StatusError](err)
	switch {
	case refused:
		response.StatusCode = int(refusal.ErrStatus.Code)
		if details := refusal.ErrStatus.Details; details != nil && details.RetryAfterSeconds > 0 {
			response.Header.Set("Retry-After", strconv.Itoa(int(details.RetryAfterSeconds)))
		}
		response.Body = encode(onTheWire(refusal.ErrStatus))
	case err != nil:
		return nil, err
	case r.Verb == "create" || r.Verb == "evict":
		response.StatusCode = http.StatusCreated
	}
	return response, nil
}

func (c *Cluster) answer(ctx context.Context, r Request) (io.ReadCloser, error) {
	if err := c.intercept(ctx, r); err != nil {
		return nil, err
	}
	t := c.tables[r.Resource]
	if t == nil {
		return nil, Status(http.StatusNotFound)
	}
	if r.Verb == "watch" {
		return c.watch(ctx, t, r)
	}
	reply, err := c.apply(t, r)
	if err != nil {
		return nil, err
	}
	return encode(reply), nil
}

func (c *Cluster) apply(t *table, r Request) (any, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	success := onTheWire(metav1.Status{Status: metav1.StatusSuccess})
	switch r.Verb {
	case "list":
		return c.list(t, r)
	case "create":
		return c.post(t, r)
	case "evict":
		eviction := policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{}}
		if err := decode(r, &eviction); err != nil {
			return nil, err
		}
		options := metav1.DeleteOptions{}
		if eviction.DeleteOptions != nil {
			options = *eviction.DeleteOptions
		}
		return success, c.evict(r.Namespace, r.Name, options)
	}
	old, err := t.get(r.Namespace, r.Name)
	if err != nil {
		return nil, err
	}
	switch r.Verb {
	case "get":
		return old, nil
	case "patch":
		return c.patch(t, old, r)
	case "update":
		object := t.blank()
		if err := decode(r, object); err != nil {
			return nil, err
		}
		return c.update(t, old, object, r)
	case "delete":
		var options metav1.DeleteOptions
		if err := decode(r, &options); err != nil {
			return nil, err
		}
		return success, c.delete(t, old, options)
	}
	return nil, apierrors.NewMethodNotSupported(t.resource, r.Verb)
}

func (c *Cluster) post(t *table, r Request) (Object, error) {
	object := t.blank()
	if err := decode(r, object); err != nil {
		return nil, err
	}
	if review, ok := object.(*authorizationv1.SelfSubjectAccessReview); ok {
		review.Status.Allowed = true
		return review, nil
	}
	if object.GetResourceVersion() != "" {
		return nil, apierrors.NewBadRequest("resourceVersion should not be set on objects to be created")
	}
	object.SetNamespace(r.Namespace)
	object.SetUID("")
	object.SetCreationTimestamp(metav1.Time{})
	// Only a Node is born with the status that its creator gives it.
	if r.Resource != "nodes" {
		object = withStatus(object, t.blank())
	}
	return c.create(t, object, r.manager())
}

func decode(r Request, into runtime.Object) error {
	if len(r.Body) == 0 {
		return nil
	}
	if err := runtime.DecodeInto(decoder, r.Body, into); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	return nil
}

func encode(reply any) io.ReadCloser { return io.NopCloser(bytes.NewReader(must(json.Marshal(reply)))) }

func onTheWire(status metav1.Status) *metav1.Status {
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	return &status
}
