// Package nodeage is the source that recycles nodes before a maximum age.
package nodeage

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/hours"
	"github.com/lastcall-dev/lastcall/internal/nodescan"
)

const (
	name = "nodeAge"
	part = "source/" + name
)

type config struct {
	NodeSelector string         `json:"nodeSelector" required:"true" format:"selector" doc:"The nodes to recycle."`
	MaxAge       time.Duration  `json:"maxAge" default:"24h" doc:"The age that no node should reach, counted from the start of its present VM."`
	Window       time.Duration  `json:"window" doc:"How long before maxAge recycling may begin. Half of maxAge if unset."`
	Margin       *time.Duration `json:"margin" doc:"The end of the window that is kept free, for runs to wait their turn and finish. One hour if unset, or a quarter of the window if that is less."`
	hours.Settings
	HardDeadline *bool `json:"hardDeadline" doc:"Whether the provider takes the machine at maxAge. If so, being in time goes before hours, concurrency limits and disruption budgets. If unset, only a node whose labels show such a limit has a deadline, and that is at the provider's limit."`
}

// New returns the nodeAge source.
func New(d *deps.Deps) *engine.SourceType {
	return engine.DefineSource(engine.SourceDefinition[config]{
		Name:    name,
		Summary: "Recycles nodes before they reach a maximum age.",
		Doc: "Each selected node gets a time inside the window and the allowed hours, away from the other nodes' times. " +
			"It is kept in the Node's annotation `" + annotation + "`. A run that still waits for a slot when the hours end is put off until they begin again.\n\n" +
			"The age starts again when the Node's boot ID changes. The labels that show a provider's limit are `cloud.google.com/gke-preemptible` and " +
			"`cloud.google.com/gke-max-run-duration-seconds`. The event's attributes are `started` and `bootID`.",
		Role:   engine.Controller,
		Events: []engine.EventType{engine.NodeExpiry},
		Validate: func(c config) error {
			_, err := c.parse()
			return err
		},
		Sample: func(c config, event *engine.Event, node engine.Node) {
			event.Attributes["started"], event.Attributes["bootID"] = node.Created.Format(time.RFC3339), node.BootID
			if p, _ := c.parse(); p.forNode(node.Labels).lifetime > 0 {
				event.Deadline = event.NoticeTime.Add(p.margin)
			}
		},
		Open: func(c config) (engine.Source, error) {
			p, err := c.parse()
			return &source{d, p}, err
		},
	})
}

// policy is a configuration that has been checked.
type policy struct {
	selector               labels.Selector
	maxAge, window, margin time.Duration
	open, tolerated        hours.Hours
	hardDeadline           *bool
	// lifetime is the age at which the provider takes one node's machine, or zero. It is set by forNode.
	lifetime time.Duration
	// fingerprint changes with the settings that a node's time depends on.
	fingerprint string
}

func (c config) parse() (policy, error) {
	p := policy{maxAge: c.MaxAge, window: cmp.Or(c.Window, c.MaxAge/2), hardDeadline: c.HardDeadline}
	p.margin = *cmp.Or(c.Margin, new(min(time.Hour, p.window/4)))
	var selectorErr, hoursErr, timesErr error
	p.selector, selectorErr = nodescan.Selector(c.NodeSelector)
	if strings.TrimSpace(c.NodeSelector) == "" {
		selectorErr = engine.Invalid("nodeSelector", "is blank; to recycle every node, write kubernetes.io/hostname")
	}
	p.open, p.tolerated, hoursErr = c.Parse()
	switch {
	case p.maxAge <= 0:
		timesErr = engine.Invalid("maxAge", "must be more than zero")
	case p.window >= p.maxAge:
		timesErr = engine.Invalid("window", "must be shorter than maxAge (%s), or new nodes would be recycled at once", p.maxAge)
	case p.margin >= p.window:
		timesErr = engine.Invalid("margin", "must be shorter than the window (%s)", p.window)
	}
	hard := "unset"
	if c.HardDeadline != nil {
		hard = strconv.FormatBool(*c.HardDeadline)
	}
	p.fingerprint = strconv.FormatUint(hash(p.maxAge, p.window, p.margin, hard, c.AllowedHours, c.ForbiddenHours, c.TimeZone)>>32, 36)
	return p, errors.Join(selectorErr, timesErr, hoursErr)
}

type source struct {
	deps *deps.Deps
	policy
}

func (s *source) Check(ctx context.Context) error {
	return nodescan.Check(ctx, name, s.deps.Kube, s.selector)
}

func (s *source) Run(ctx context.Context, sink engine.Sink) {
	defer s.deps.Health.Clear(part)
	w := &watcher{source: s, sink: sink, nodes: map[types.UID]*tracked{}}
	nodescan.Run(ctx, s.deps.Nodes, func(nodes []*corev1.Node) time.Time { return w.scan(ctx, nodes) })
}
