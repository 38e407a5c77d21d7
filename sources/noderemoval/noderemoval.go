// Package noderemoval is the source for nodes that something else removes: an
// autoscaler, an upgrade or kubectl drain. It serves the webhook on their evictions,
// and on the same port the one that gives new pods a preStop hook.
package noderemoval

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/nodescan"
	"github.com/lastcall-dev/lastcall/internal/prestop"
	"github.com/lastcall-dev/lastcall/internal/serve"
)

const (
	name = "nodeRemoval"
	part = "source/" + name
)

type config struct {
	NodeSelector        string        `json:"nodeSelector" format:"selector" doc:"The nodes to watch. All if unset."`
	Webhook             string        `json:"webhook" default:"lastcall" doc:"The ValidatingWebhookConfiguration that sends evictions here. lastcall fills in its caBundle and its path."`
	PreStopWebhook      string        `json:"preStopWebhook" doc:"The MutatingWebhookConfiguration that sends new pods here, to the same host as webhook does, for a preStop hook. No pod gets one if unset."`
	Listen              string        `json:"listen" default:":9747" doc:"The address of the webhooks."`
	CertificateLifetime time.Duration `json:"certificateLifetime" default:"30d" doc:"How long each replica's certificate is valid. It is renewed after half of that."`
}

// New returns the nodeRemoval source, whose webhook asks the holder.
func New(d *deps.Deps, holder Holder) *engine.SourceType {
	return engine.DefineSource(engine.SourceDefinition[config]{
		Name:    name,
		Summary: "Raises an event when an autoscaler marks a node for removal, or something asks for an eviction on a cordoned node.",
		Doc: "The event is withdrawn when the mark or the cordon goes. An eviction that comes after its run is over begins a new one. Its attribute `remover` is `cluster-autoscaler`, `karpenter`, `kured` or `drain`, " +
			"and it has a deadline only under Karpenter's `terminationGracePeriod`. Every replica serves the eviction webhook of `drain.assist`.",
		Role:   engine.Controller,
		Events: []engine.EventType{engine.NodeRemoval},
		Permissions: append([]engine.Permission{
			kube.Allow("pods", "get", "list"),
			kube.Allow("nodeclaims.karpenter.sh", "get"),
			{API: "Kubernetes", Resource: "validatingwebhookconfigurations.admissionregistration.k8s.io", Verbs: []string{"get", "patch"}, NameFrom: "webhook"},
			{API: "Kubernetes", Resource: "pods/eviction", Verbs: []string{"create"}, NameFrom: "webhook", Why: "for the dry run with which doctor tries the webhook"},
		}, preStopPermissions()...),
		Validate: config.validate,
		Sample: func(_ config, event *engine.Event, _ engine.Node) {
			event.Attributes["remover"] = byDrain
			if event.Effect == "" {
				event.Effect = effects[byDrain]
			}
		},
		Open: func(c config) (engine.Source, error) {
			selector, err := nodescan.Selector(c.NodeSelector)
			return &source{config: c, deps: d, holder: holder, selector: selector, registration: newRegistration(d, c), hooks: prestop.New(d)}, err
		},
	})
}

func (c config) validate() error {
	_, err := nodescan.Selector(c.NodeSelector)
	faults := []error{err, serve.CheckAddress(c.Listen)}
	if len(validation.IsDNS1123Subdomain(c.Webhook)) > 0 {
		faults = append(faults, engine.Invalid("webhook", "%q cannot be the name of a ValidatingWebhookConfiguration", c.Webhook))
	}
	if c.PreStopWebhook != "" && len(validation.IsDNS1123Subdomain(c.PreStopWebhook)) > 0 {
		faults = append(faults, engine.Invalid("preStopWebhook", "%q cannot be the name of a MutatingWebhookConfiguration", c.PreStopWebhook))
	}
	if c.CertificateLifetime < 10*time.Second {
		faults = append(faults, engine.Invalid("certificateLifetime", "must be at least 10s"))
	}
	return errors.Join(faults...)
}

type source struct {
	config
	deps         *deps.Deps
	holder       Holder
	selector     labels.Selector
	registration *registration
	hooks        *prestop.Hooks
	lastReplica  lastReplica
	// recording lets the evictions of one node share a write.
	recording singleflight.Group
}

func (s *source) Check(ctx context.Context) error {
	if err := errors.Join(nodescan.Check(ctx, name, s.deps.Kube, s.selector), s.registration.check(ctx)); err != nil {
		return err
	}
	return s.probe(ctx)
}

func (s *source) Run(ctx context.Context, sink engine.Sink) {
	w := &watcher{source: s, sink: sink, unmarked: map[string]time.Time{}}
	nodescan.Run(ctx, s.deps.Nodes, func(nodes []*corev1.Node) time.Time { return w.scan(ctx, nodes) })
}

// Serve implements [serve.Server]. A dry run registers no certificate, so the API server cannot call it.
func (s *source) Serve(ctx context.Context) {
	if s.deps.DryRun {
		return
	}
	// The server answers for a moment after ctx has ended, and needs its caches until then.
	serving, stopped := context.WithCancel(context.WithoutCancel(ctx))
	var beside sync.WaitGroup
	beside.Go(func() { s.registration.keep(ctx) })
	beside.Go(func() { s.hooks.Run(serving, part+"/preStop") })
	serve.Until(ctx, s.deps, part, s.Listen, s.registration.tls(), s)
	stopped()
	beside.Wait()
}
