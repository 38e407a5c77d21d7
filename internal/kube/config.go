package kube

import (
	"errors"
	"fmt"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/transport"
)

// Connect makes a client from the kubeconfig at path, else from KUBECONFIG or
// ~/.kube/config, else from the pod's service account. A context of "" is the
// current one. It also returns the namespace that those credentials name.
// Each request passes through the wrappers.
func Connect(path, context string, wrappers ...transport.WrapperFunc) (client *Client, namespace string, err error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = path
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: context})
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, "", errors.New("no Kubernetes cluster is configured: pass --kubeconfig, set KUBECONFIG, or run in a pod with a service account")
	}
	if err == nil {
		namespace, _, err = loader.Namespace()
	}
	if err != nil {
		return nil, "", fmt.Errorf("reading the Kubernetes configuration: %w", err)
	}
	for _, wrapper := range wrappers {
		config.Wrap(wrapper)
	}
	client, err = New(config)
	return client, namespace, err
}
