package noderemoval

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

const (
	certificatePart = part + "/certificate"
	// pathPrefix is followed by a secret. An API server shows a webhook no credentials of its own, but it does call the path that it is given.
	pathPrefix = "/evictions/"
)

// webhookConfiguration is what lastcall reads and writes of a ValidatingWebhookConfiguration.
type webhookConfiguration struct {
	Metadata struct {
		ResourceVersion string `json:"resourceVersion"`
	} `json:"metadata"`
	Webhooks []struct {
		Name         string       `json:"name"`
		ClientConfig clientConfig `json:"clientConfig"`
	} `json:"webhooks"`
}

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

// registration keeps this replica known to the API server. Each replica adds a certificate
// of its own to the webhook's caBundle, so no key is stored or shared.
type registration struct {
	deps *deps.Deps
	config
	path    atomic.Pointer[string]
	serving atomic.Pointer[tls.Certificate]
	// newest is served from the next round on, by when the API server trusts it.
	newest *tls.Certificate
}

func (r *registration) objects() kube.Objects[webhookConfiguration] {
	return kube.Objects[webhookConfiguration]{Client: r.deps.Kube, Path: "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"}
}

func (r *registration) knows(path string) bool {
	want := r.path.Load()
	return want != nil && subtle.ConstantTimeCompare([]byte(path), []byte(*want)) == 1
}

func (r *registration) tls() *tls.Config {
	return &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		if serving := r.serving.Load(); serving != nil {
			return serving, nil
		}
		return nil, errors.New("the webhook is not registered yet")
	}}
}

func (r *registration) keep(ctx context.Context) {
	defer r.deps.Health.Clear(certificatePart)
	for ctx.Err() == nil {
		pause, err := min(5*time.Second, r.CertificateLifetime/10), r.register(ctx)
		if apierrors.IsConflict(err) {
			pause = timeutil.Backoff(1, pause)
		} else if ctx.Err() == nil {
			r.deps.Health.Set(certificatePart, err)
		}
		if err != nil {
			pause = min(pause, time.Second)
		}
		timeutil.Sleep(ctx, pause)
	}
}

func (r *registration) read(ctx context.Context) (*webhookConfiguration, error) {
	stored, err := r.objects().Get(ctx, r.Webhook)
	if err == nil && len(stored.Webhooks) != 1 {
		err = fmt.Errorf("it has %d webhooks, and must have one", len(stored.Webhooks))
	}
	if err != nil {
		return nil, fmt.Errorf("reading the ValidatingWebhookConfiguration %s, without which no eviction is held; the chart's assistDrains installs it: %w", r.Webhook, err)
	}
	return stored, nil
}

func (r *registration) register(ctx context.Context) error {
	stored, err := r.read(ctx)
	if err != nil {
		return err
	}
	client := &stored.Webhooks[0].ClientConfig
	host, path := client.target()
	bundle, newest := validIn(client.CABundle), r.newest
	trusted := func(c *tls.Certificate) bool { return c != nil && bundle.has(c) && c.Leaf.VerifyHostname(host) == nil }
	if trusted(newest) {
		r.serving.Store(newest)
	}
	if !trusted(newest) || time.Until(newest.Leaf.NotAfter) < r.CertificateLifetime/2 {
		if newest, err = newCertificate(host, r.CertificateLifetime); err != nil {
			return err
		}
		client.CABundle = bundle.with(newest)
	}
	hasSecret := hasSecret(path)
	if !hasSecret {
		// Each segment of a Service's path has to be a DNS name.
		path = *cmp.Or(r.path.Load(), new(pathPrefix+strings.ToLower(rand.Text())))
		client.setPath(path)
	}
	if newest != r.newest || !hasSecret {
		if err := r.objects().Patch(ctx, r.Webhook, types.StrategicMergePatchType, stored); apierrors.IsConflict(err) {
			return err
		} else if err != nil {
			// The server's words may quote the path.
			return fmt.Errorf("cannot add a certificate to the ValidatingWebhookConfiguration %s, so evictions may not be held: %s", r.Webhook, strings.ReplaceAll(err.Error(), path, pathPrefix))
		}
	}
	r.path.Store(&path)
	if r.newest = newest; !trusted(r.serving.Load()) {
		r.serving.Store(newest)
	}
	return nil
}

func hasSecret(path string) bool {
	const shortest = 26
	secret, ours := strings.CutPrefix(path, pathPrefix)
	return ours && len(secret) >= shortest
}

// check finds a webhook that no replica has registered with.
func (r *registration) check(ctx context.Context) error {
	stored, err := r.read(ctx)
	if err != nil {
		return err
	}
	client := stored.Webhooks[0].ClientConfig
	if _, path := client.target(); !hasSecret(path) || len(validIn(client.CABundle)) == 0 {
		return fmt.Errorf("the ValidatingWebhookConfiguration %s has no valid certificate or no path, so no eviction is held; the controller's log says why", r.Webhook)
	}
	return nil
}
