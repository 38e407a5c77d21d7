package metadata

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// Machine is the instance that an agent runs on. It learns its identity from
// the Node and from the metadata service, and no notice waits for either.
type Machine struct {
	nodes                  *kube.NodeCache
	node, source, provider string

	mu sync.Mutex
	// told is what the metadata service said.
	told kube.Instance
	// id never changes once it has been reported, or one notice would become two events.
	id string
}

// NewMachine returns the machine as the named source sees it.
func NewMachine(nodes *kube.NodeCache, node, source, provider string) *Machine {
	return &Machine{nodes: nodes, node: node, source: source, provider: provider}
}

// Question asks a metadata service for the machine's identity. What it gets along with an error counts too.
type Question func(context.Context) (kube.Instance, error)

// Ask asks once.
func (m *Machine) Ask(ctx context.Context, question Question) error {
	told, err := question(ctx)
	if told.ID != "" {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.told = told
	}
	return err
}

// Learn asks until the metadata service has answered in full.
func (m *Machine) Learn(ctx context.Context, question Question) {
	// Nothing waits for the answer, so the first pause is about a second.
	for failures := 5; m.Ask(ctx, question) != nil && timeutil.Sleep(ctx, timeutil.Backoff(failures, time.Minute)); {
		failures++
	}
}

// Agrees fails if the Node is another machine's than the one that the metadata service describes.
func (m *Machine) Agrees(told kube.Instance) error {
	if node := m.ofNode(); node.Provider != "" && !strings.EqualFold(node.ID, told.ID) {
		return fmt.Errorf("the metadata service describes %s, but Node %s is %s: run this on that node, with NODE_NAME set from spec.nodeName",
			told.ID, m.node, node.ID)
	}
	return nil
}

// Name is the provider's name for the machine, or empty while that is unknown.
func (m *Machine) Name() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.told.ID != "" {
		return m.told.ID
	}
	if node := m.ofNode(); node.Provider == m.provider {
		return node.ID
	}
	return ""
}

// Report gives the sink all live events of one type, with the machine's identity filled in.
func (m *Machine) Report(sink engine.Sink, eventType engine.EventType, live []engine.Event) {
	in := m.identify(len(live) > 0)
	if in.ID == "" {
		return
	}
	var events []engine.Event
	for _, e := range live {
		e.Type, e.Source, e.Provider = eventType, m.source, m.provider
		e.InstanceID, e.Region, e.Zone, e.Group = in.ID, in.Region, in.Zone, in.Group
		events = append(events, e)
	}
	sink.Report(m.source, in.ID, eventType, events)
}

// identify prefers the Node's word, since runs are recorded under it. With a
// notice in hand it settles for the Node's name rather than wait.
func (m *Machine) identify(notice bool) kube.Instance {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.id != "" && !notice {
		return kube.Instance{ID: m.id}
	}
	node := m.ofNode()
	if node.Provider == m.provider {
		m.id = cmp.Or(m.id, node.ID)
	}
	m.id = cmp.Or(m.id, m.told.ID)
	if notice {
		m.id = cmp.Or(m.id, node.ID, "node/"+m.node)
	}
	return kube.Instance{
		ID:     m.id,
		Region: cmp.Or(m.told.Region, node.Region),
		Zone:   cmp.Or(m.told.Zone, node.Zone),
		Group:  cmp.Or(m.told.Group, node.Group),
	}
}

func (m *Machine) ofNode() kube.Instance {
	if m.nodes == nil {
		return kube.Instance{}
	}
	if node := m.nodes.Get(m.node); node != nil {
		return kube.InstanceOf(node)
	}
	return kube.Instance{}
}
