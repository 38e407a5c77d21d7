package testcmd

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/sample"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/pipelines"
)

// start is what the clock shows when the case's event arrives.
func (c *testCase) start() time.Time {
	return cmp.Or(c.Now, time.Date(2030, time.January, 1, 12, 0, 0, 0, time.UTC)).UTC()
}

// source is the one that the case names, or else the first that could have seen its event. It is zero if there is none.
func (c *testCase) source(config *pipelines.Config) pipelines.Source {
	for _, source := range config.Sources {
		if slices.Contains(source.Type.Events, engine.EventType(c.Event.Type)) && cmp.Or(c.Event.Source, source.Type.Name) == source.Type.Name {
			return source
		}
	}
	return pipelines.Source{}
}

var providerIDs = map[string]string{
	"aws":   "aws:///us-east-1a/i-0123456789abcdef0",
	"gce":   "gce://project/us-central1-a/vm-1",
	"azure": "azure:///subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachineScaleSets/pool/virtualMachines/1",
}

// scene gives the event and the node. What the case leaves out is as the source would usually have it.
func (c *testCase) scene(config *pipelines.Config) (engine.Event, engine.Node) {
	e, source := c.Event, c.source(config)
	if source.Type != nil {
		e.Source = source.Type.Name
	}
	usual := cmp.Or(providerIDs[e.Source], providerIDs["aws"])
	if source.Type != nil && (source.Type.DeclaredEvents || strings.Contains(source.Type.Name, "/")) {
		// Such a source may well be on bare metal.
		usual = ""
	}
	node, eventType := c.node(cmp.Or(c.Node.ProviderID, providerIDs[e.Provider], usual)), engine.EventType(e.Type)
	request := sample.Request{Type: eventType, Effect: cmp.Or(engine.Effect(e.Effect), config.EventTypes[eventType]), Deadline: e.Deadline, Attributes: e.Attributes}
	event := request.Event(c.builtin, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{UID: types.UID(node.UID), Labels: node.Labels, CreationTimestamp: metav1.NewTime(node.Created)},
		Spec:       corev1.NodeSpec{ProviderID: node.ProviderID},
		Status:     corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{BootID: node.BootID}},
	}, source, c.start())
	event.ID, event.Source, event.Drill = e.ID, e.Source, e.Drill
	event.Provider, event.InstanceID = cmp.Or(e.Provider, event.Provider), cmp.Or(e.InstanceID, event.InstanceID)
	event.Region, event.Zone, event.Group = cmp.Or(e.Region, event.Region), cmp.Or(e.Zone, event.Zone), cmp.Or(e.Group, event.Group)
	event.Description = cmp.Or(e.Description, event.Description)
	if c.NoNode {
		return event, engine.Node{}
	}
	return event, node
}

func (c *testCase) node(providerID string) engine.Node {
	n := c.Node
	conditions := map[string]string{"Ready": "True"}
	if n.Ready != nil && !*n.Ready {
		conditions["Ready"] = "False"
	}
	maps.Copy(conditions, n.Conditions)
	return engine.Node{
		Name: cmp.Or(n.Name, "node-1"), UID: "uid-1", BootID: "boot-1", ProviderID: providerID,
		Ready: conditions["Ready"] == "True", Unschedulable: n.Unschedulable, Created: c.start().Add(-n.Age),
		Labels: n.Labels, Annotations: n.Annotations, Conditions: conditions,
	}
}

// store is a cluster of one Node, or of none.
type store struct {
	node   engine.Node
	mu     sync.Mutex
	record engine.Record
	writes int
}

func (*store) Instances() []string                   { return nil }
func (*store) Confirm(context.Context, string) error { return nil }

func (s *store) Get(string) (engine.Snapshot, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return engine.Snapshot{Node: s.node, Record: s.record, Version: strconv.Itoa(s.writes)}, s.node.Name != ""
}

func (s *store) Save(_ context.Context, _ engine.Snapshot, next engine.Record) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.record, s.writes = next, s.writes+1
	return nil
}
