package host

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/nodescan"
)

var effects = []engine.Effect{"", engine.EffectTerminate, engine.EffectStop, engine.EffectHibernate, engine.EffectReboot, engine.EffectMigrate, engine.EffectNone}

func (d describedSource) checkNotice(n notice) error {
	switch {
	case !slices.Contains(d.Events, n.Type):
		return fmt.Errorf("the type %.70q is not among those that the source describes", n.Type)
	case !slices.Contains(effects, n.Effect):
		return fmt.Errorf("%.70q is not an effect", n.Effect)
	case d.Role == engine.Controller && n.node == "":
		return errors.New("a controller's notice must name its node")
	}
	return nodescan.CheckLimits(n.Event)
}

// delivery finds the Nodes of a source's notices, and reports them to the engine.
type delivery struct {
	deps     *deps.Deps
	reporter nodescan.Reporter
	warning  rate.Sometimes
}

func newDelivery(d *deps.Deps, source string, sink engine.Sink) *delivery {
	return &delivery{deps: d, reporter: nodescan.Reporter{Source: source, Sink: sink, Nodes: d.Nodes}, warning: rate.Sometimes{Interval: time.Minute}}
}

func (d *delivery) deliver(types []engine.EventType, notices []notice) {
	var events []engine.Event
	for _, n := range notices {
		node := d.find(n.node)
		if node == nil && d.deps.Role == engine.Controller {
			d.warning.Do(func() {
				d.deps.Log.Warn("a notice names no Node of this cluster", "source", d.reporter.Source, "node", n.node, "event", n.Type)
			})
			continue
		}
		in := d.instance(node)
		n.Provider, n.InstanceID, n.Region, n.Zone, n.Group = in.Provider, in.ID, in.Region, in.Zone, in.Group
		events = append(events, n.Event)
	}
	if d.deps.Role == engine.Controller {
		d.reporter.Report(events)
		return
	}
	for _, t := range types {
		// An agent has one machine, whatever it is called.
		d.reporter.Sink.Report(d.reporter.Source, d.instance(d.find("")).ID, t, slices.DeleteFunc(slices.Clone(events), func(e engine.Event) bool { return e.Type != t }))
	}
}

// instance lets an agent act on a notice even before it has read its Node.
func (d *delivery) instance(node *corev1.Node) kube.Instance {
	if node == nil {
		return kube.Instance{ID: "node/" + d.deps.NodeName}
	}
	return kube.InstanceOf(node)
}

func (d *delivery) find(name string) *corev1.Node {
	if d.deps.Role == engine.Agent {
		return d.deps.Nodes.Get(d.deps.NodeName)
	}
	if node := d.deps.Nodes.Get(name); node != nil {
		return node
	}
	return d.deps.Nodes.Find(kube.InstanceOf(&corev1.Node{Spec: corev1.NodeSpec{ProviderID: name}}).ID)
}
