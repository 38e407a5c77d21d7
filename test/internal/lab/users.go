package lab

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
)

// HandlerNamespace exists on every control plane, and is the default POD_NAMESPACE of a [Handler].
const HandlerNamespace = "lastcall"

// usersNamespace is apart from HandlerNamespace, where a chart's account must get no rights from the lab.
const usersNamespace = "lab-users"

// User is a way to reach the API server.
type User struct {
	// Name is what the API server calls the user.
	Name   string
	Config *rest.Config
	// Kubeconfig is the path of a file that says the same as Config.
	Kubeconfig string
}

const kubeconfigFormat = `apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
clusters: [{name: lab, cluster: {server: %q, certificate-authority-data: %q}}]
users: [{name: lab, user: {token: %q}}]
`

func (cp *ControlPlane) newUser(name, host, token string) (*User, error) {
	file := UniqueName("kubeconfig")
	text := fmt.Appendf(nil, kubeconfigFormat, host, base64.StdEncoding.EncodeToString(cp.cert), token)
	if err := cp.files.write(file, text); err != nil {
		return nil, fmt.Errorf("writing a kubeconfig for %s: %w", name, err)
	}
	config := &rest.Config{Host: host, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: cp.cert}, QPS: -1}
	return &User{Name: name, Config: config, Kubeconfig: cp.files.path(file)}, nil
}

func (cp *ControlPlane) prepareUsers(ctx context.Context) error {
	for _, name := range []string{HandlerNamespace, usersNamespace, "default", "kube-system"} {
		if err := cp.CreateNamespace(ctx, name); err != nil {
			return err
		}
	}
	return cp.post(ctx, "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", `{
		"metadata": {"name": "lab-users"},
		"roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
		"subjects": [{"kind": "Group", "name": "system:serviceaccounts:`+usersNamespace+`"}]}`, nil)
}

// NewUser returns a fresh service account that may do anything. Unlike the
// administrator it is subject to Priority and Fairness, as a real handler is,
// and [ControlPlane.Requests] counts its requests.
func (cp *ControlPlane) NewUser(ctx context.Context) (*User, error) {
	name := UniqueName("user")
	if err := cp.post(ctx, "/api/v1/namespaces/"+usersNamespace+"/serviceaccounts", `{"metadata": {"name": "`+name+`"}}`, nil); err != nil {
		return nil, err
	}
	user, err := cp.ServiceAccount(ctx, usersNamespace, name)
	if err != nil {
		return nil, err
	}
	// The authorizer learns of the binding through a watch. Asking as the administrator keeps the user's count at zero.
	return user, Poll(ctx, func() error {
		var review struct{ Status struct{ Allowed bool } }
		err := cp.post(ctx, "/apis/authorization.k8s.io/v1/subjectaccessreviews", `{"spec": {
			"groups": ["system:serviceaccounts:`+usersNamespace+`"],
			"resourceAttributes": {"verb": "patch", "resource": "nodes"}}}`, &review)
		if err == nil && !review.Status.Allowed {
			err = fmt.Errorf("%s has no rights yet", user.Name)
		}
		return err
	})
}

// ServiceAccount returns an existing service account as a user, with only the rights that RBAC gives it.
func (cp *ControlPlane) ServiceAccount(ctx context.Context, namespace, name string) (*User, error) {
	return cp.tokenUser(ctx, namespace, name, "null")
}

// PodUser returns a pod's service account with a token that names the pod and its node, as a kubelet's does.
func (cp *ControlPlane) PodUser(ctx context.Context, pod *corev1.Pod) (*User, error) {
	return cp.tokenUser(ctx, pod.Namespace, pod.Spec.ServiceAccountName, fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "name": %q}`, pod.Name))
}

func (cp *ControlPlane) tokenUser(ctx context.Context, namespace, name, boundTo string) (*User, error) {
	var reply struct{ Status struct{ Token string } }
	path := "/api/v1/namespaces/" + namespace + "/serviceaccounts/" + name + "/token"
	if err := cp.post(ctx, path, `{"spec": {"expirationSeconds": 86400, "boundObjectRef": `+boundTo+`}}`, &reply); err != nil {
		return nil, err
	}
	return cp.newUser("system:serviceaccount:"+namespace+":"+name, cp.Admin.Config.Host, reply.Status.Token)
}

// post creates an object of a kind that lastcall has no use for, so that its client lacks it.
func (cp *ControlPlane) post(ctx context.Context, path, object string, reply any) error {
	return cp.send(ctx, http.MethodPost, path, "application/json", object, reply)
}

func (cp *ControlPlane) send(ctx context.Context, method, path, contentType, object string, reply any) error {
	config := cp.Admin.Config
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, method, config.Host+path, bytes.NewBufferString(object))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", contentType)
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	switch {
	case err != nil:
		return fmt.Errorf("%s %s: %w", method, path, err)
	case resp.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("%s %s: %s: %s", method, path, resp.Status, body)
	case reply == nil:
		return nil
	default:
		return json.Unmarshal(body, reply)
	}
}
