package kube

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"k8s.io/client-go/rest"
)

// findDeadConnections has a silent connection pinged after 3 s and dropped 3 s later.
// client-go's own times add up to 45 s, which is longer than some notices.
func findDeadConnections(config *rest.Config) {
	// These variables are client-go's only way to set them, and an operator's own values stand.
	for _, name := range []string{"HTTP2_READ_IDLE_TIMEOUT_SECONDS", "HTTP2_PING_TIMEOUT_SECONDS"} {
		if os.Getenv(name) == "" {
			_ = os.Setenv(name, "3") // it fails only for a malformed name
		}
	}
	// The process's own resolver may ask the API server, so it cannot be what finds it.
	config.Dial = (&net.Dialer{Timeout: 3 * time.Second, Resolver: new(net.Resolver)}).DialContext
}

// serverClock learns from the Date of each reply how far the API server's clock is from ours.
type serverClock struct {
	http.RoundTripper
	ahead atomic.Int64
}

func (c *serverClock) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := c.RoundTripper.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		c.ahead.Store(int64(time.Until(date)))
	}
	return response, nil
}

// Now is the time by the API server's clock, as of its last reply. A command
// writes this in a record, since a laptop's own clock may be far out.
func (c *Client) Now() time.Time {
	// Dates are in whole seconds, so a smaller difference says nothing.
	if ahead := time.Duration(c.clock.ahead.Load()); ahead.Abs() > 2*time.Second {
		return time.Now().Add(ahead).UTC()
	}
	return time.Now().UTC()
}

// Option changes how a client connects.
type Option func(*rest.Config)

// ForLargeLists uses HTTP/1.1, which has no frames to copy and to acknowledge. It also has no pings to find a dead connection, so it is not for a daemon.
func ForLargeLists(config *rest.Config) { config.NextProtos = []string{"http/1.1"} }

// Connect makes a client from the kubeconfig at path, else from KUBECONFIG or
// ~/.kube/config, else from the pod's service account. A context of "" is the
// current one. It also returns the namespace that those credentials name.
func Connect(path, context string, options ...Option) (client *Client, namespace string, err error) {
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
	for _, option := range options {
		option(config)
	}
	client, err = New(config)
	return client, namespace, err
}
