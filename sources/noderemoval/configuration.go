package noderemoval

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/internal/drain/services"
	"github.com/lastcall-dev/lastcall/internal/kube"
)

// webhookConfiguration is what lastcall reads and writes of a validating or a mutating one.
type webhookConfiguration struct {
	Metadata struct {
		ResourceVersion string `json:"resourceVersion"`
	} `json:"metadata"`
	Webhooks []struct {
		Name         string       `json:"name"`
		ClientConfig clientConfig `json:"clientConfig"`
	} `json:"webhooks"`
}

func (w *webhookConfiguration) clientConfig() *clientConfig { return &w.Webhooks[0].ClientConfig }

type clientConfig struct {
	URL     string `json:"url,omitempty"`
	Service *struct {
		Namespace string `json:"namespace"`
		Name      string `json:"name"`
		Path      string `json:"path,omitempty"`
	} `json:"service,omitempty"`
	CABundle []byte `json:"caBundle,omitempty"`
}

// target is the host and the path that the API server calls.
func (c *clientConfig) target() (host, path string) {
	if c.Service != nil {
		return c.Service.Name + "." + c.Service.Namespace + ".svc", c.Service.Path
	}
	address, err := url.Parse(c.URL)
	if err != nil {
		return "", ""
	}
	return address.Hostname(), address.Path
}

func (c *clientConfig) setPath(path string) {
	if c.Service != nil {
		c.Service.Path = path
	} else if address, err := url.Parse(c.URL); err == nil {
		address.Path = path
		c.URL = address.String()
	}
}

// configuration is the object in the cluster that sends one webhook its reviews.
type configuration struct {
	client     *kube.Client
	kind, name string
	// pathPrefix is followed by a secret. An API server shows a webhook no credentials of its own, but it does call the path that it is given.
	pathPrefix string
	// chartValue installs it, and without says what is lost while it does not work.
	chartValue, without string
	path                atomic.Pointer[string]
}

func (c *configuration) objects() kube.Objects[webhookConfiguration] {
	return kube.Objects[webhookConfiguration]{Client: c.client, Path: "/apis/admissionregistration.k8s.io/v1/" + strings.ToLower(c.kind) + "s"}
}

func (c *configuration) knows(path string) bool {
	want := c.path.Load()
	return want != nil && subtle.ConstantTimeCompare([]byte(path), []byte(*want)) == 1
}

func (c *configuration) read(ctx context.Context) (*webhookConfiguration, error) {
	stored, err := c.objects().Get(ctx, c.name)
	if err == nil && len(stored.Webhooks) != 1 {
		err = fmt.Errorf("it has %d webhooks, and must have one", len(stored.Webhooks))
	}
	if err != nil {
		return nil, fmt.Errorf("reading the %s %s, without which %s; the chart's %s installs it: %w", c.kind, c.name, c.without, c.chartValue, err)
	}
	return stored, nil
}

// register adds certificates to what was read, and a secret path if it has none.
func (c *configuration) register(ctx context.Context, stored *webhookConfiguration, added []*tls.Certificate) error {
	client := stored.clientConfig()
	_, path := client.target()
	hasSecret := c.hasSecret(path)
	if !hasSecret {
		// Each segment of a Service's path has to be a DNS name.
		path = *cmp.Or(c.path.Load(), new(c.pathPrefix+strings.ToLower(rand.Text())))
		client.setPath(path)
	}
	if len(added) > 0 || !hasSecret {
		client.CABundle = validIn(client.CABundle).with(added)
		if err := c.objects().Patch(ctx, c.name, types.StrategicMergePatchType, stored); apierrors.IsConflict(err) {
			return err
		} else if err != nil {
			// The server's words may quote the path.
			return fmt.Errorf("cannot add a certificate to the %s %s, without which %s: %s", c.kind, c.name, c.without, strings.ReplaceAll(err.Error(), path, c.pathPrefix))
		}
	}
	c.path.Store(&path)
	return nil
}

func (c *configuration) hasSecret(path string) bool {
	const shortest = 26
	secret, ours := strings.CutPrefix(path, c.pathPrefix)
	return ours && len(secret) >= shortest
}

func (c *configuration) check(ctx context.Context) error {
	stored, err := c.read(ctx)
	if err != nil {
		return err
	}
	client := stored.clientConfig()
	if _, path := client.target(); !c.hasSecret(path) || len(validIn(client.CABundle)) == 0 {
		return fmt.Errorf("the %s %s has no valid certificate or no path, so %s; the controller's log says why", c.kind, c.name, c.without)
	}
	return nil
}

// checkService finds a Service through which the API server can reach no replica.
func (c *configuration) checkService(ctx context.Context) error {
	stored, err := c.read(ctx)
	if err != nil || stored.clientConfig().Service == nil {
		return err
	}
	service := stored.clientConfig().Service
	ofService := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service.Name}
	found, err := c.client.EndpointSlices(service.Namespace).List(ctx, ofService)
	if err != nil {
		return fmt.Errorf("listing the endpoints of the webhook's Service: %w", err)
	}
	if !slices.ContainsFunc(found, func(slice *discoveryv1.EndpointSlice) bool { return len(services.ReadyIn(slice)) > 0 }) {
		return fmt.Errorf("its Service %s/%s has no ready endpoint; compare its selector with the controller's pods", service.Namespace, service.Name)
	}
	return nil
}
