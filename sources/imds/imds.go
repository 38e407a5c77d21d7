// Package imds turns the notices of the EC2 instance metadata service into events.
package imds

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/awsx"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/metadata"
)

const (
	name = "imds"
	// callTimeout also bounds the gap between polls of a path that hangs.
	callTimeout  = time.Second
	slowInterval = 2 * time.Second
)

type config struct {
	SpotInterval time.Duration `json:"spotInterval" default:"250ms" doc:"How often to look for a spot notice, from 50ms to 1s. The other notices are read every 2s."`
}

// New returns the imds source.
func New(d *deps.Deps) *engine.SourceType {
	return engine.DefineSource(engine.SourceDefinition[config]{
		Name:    name,
		Summary: "Watches the EC2 instance metadata service for spot notices, rebalance recommendations, scheduled maintenance and scale-in.",
		Doc: "It needs no IAM permission, and uses IMDSv2 where it can. A pod without `hostNetwork` needs a metadata hop limit of 2. " +
			"`AWS_EC2_METADATA_SERVICE_ENDPOINT` and `AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE` choose the address.\n\n" +
			"A target lifecycle state of `Terminated`, or a move from service to a warm pool, is a `lifecycle-terminate` event. " +
			"An instance that is only warming up has none.",
		Role: engine.Agent, Provider: awsx.Provider, Sample: sample,
		Events: []engine.EventType{engine.SpotInterruption, engine.RebalanceRecommendation, engine.ScheduledMaintenance, engine.LifecycleTerminate},
		Validate: func(c config) error {
			if c.SpotInterval < 50*time.Millisecond || c.SpotInterval > time.Second {
				return engine.Invalid("spotInterval", "must be from 50ms to 1s, not %s", c.SpotInterval)
			}
			return nil
		},
		Open: func(c config) (engine.Source, error) {
			return &source{config: c, deps: d, service: d.Metadata.EC2(), machine: metadata.NewMachine(d.Nodes, d.NodeName, name, awsx.Provider)}, nil
		},
	})
}

func sample(_ config, event *engine.Event, _ engine.Node) {
	awsx.Sample(event)
	switch a := event.Attributes; event.Type {
	case engine.SpotInterruption:
		a["action"], a["time"] = string(event.Effect), event.Deadline.Format(time.RFC3339)
	case engine.RebalanceRecommendation:
		a["noticeTime"] = event.NoticeTime.Format(time.RFC3339)
	case engine.ScheduledMaintenance:
		if a["State"], a["Code"] = "active", "instance-stop"; event.Effect == engine.EffectReboot {
			a["Code"] = "system-reboot"
		}
	case engine.LifecycleTerminate:
		a["targetLifecycleState"] = "Terminated"
	}
}

type source struct {
	config
	deps    *deps.Deps
	service metadata.EC2
	machine *metadata.Machine
}

// A reader makes events of one path's replies, and may remember earlier ones.
type reader interface {
	parse(body []byte, now time.Time) ([]engine.Event, error)
	// absent is told of a 404.
	absent()
}

// errUndecided is a sound reply that neither starts nor ends an event.
var errUndecided = errors.New("the reply decides nothing")

type watch struct {
	path      string
	eventType engine.EventType
	interval  time.Duration
	reader
}

func (s *source) watches() []watch {
	return []watch{
		{"spot/instance-action", engine.SpotInterruption, s.SpotInterval, &spot{}},
		{"events/recommendations/rebalance", engine.RebalanceRecommendation, slowInterval, &rebalance{}},
		{"events/maintenance/scheduled", engine.ScheduledMaintenance, slowInterval, maintenance{}},
		{"autoscaling/target-lifecycle-state", engine.LifecycleTerminate, slowInterval, &lifecycle{}},
	}
}

// Run polls each path on its own, so that none can hold up another.
func (s *source) Run(ctx context.Context, sink engine.Sink) {
	monitor := metadata.NewMonitor(s.deps.Log, s.deps.Health, name)
	var running sync.WaitGroup
	running.Go(func() { s.machine.Learn(ctx, s.identity) })
	for _, w := range s.watches() {
		running.Go(func() {
			monitor.Poll(ctx, w.path, w.interval, func(ctx context.Context) error {
				live, err := s.read(ctx, w)
				if err == nil {
					s.machine.Report(sink, w.eventType, live)
				}
				return fault(err)
			})
		})
	}
	running.Wait()
}

// Check reads the instance's identity and every path once.
func (s *source) Check(ctx context.Context) error {
	told, err := s.identity(ctx)
	if err != nil {
		// After a token request that timed out, the SDK tries without a token.
		if told, err = s.identity(ctx); err != nil {
			return err
		}
	}
	for _, w := range s.watches() {
		if _, err := s.read(ctx, w); fault(err) != nil {
			return err
		}
	}
	return s.machine.Agrees(told)
}

func fault(err error) error {
	if errors.Is(err, errUndecided) {
		return nil
	}
	return err
}

func (s *source) read(ctx context.Context, w watch) ([]engine.Event, error) {
	body, err := s.get(ctx, w.path)
	if metadata.Status(err) == http.StatusNotFound {
		w.absent()
		return nil, nil
	}
	if err != nil {
		return nil, explain(w.path, err)
	}
	live, err := w.parse(body, time.Now())
	if fault(err) != nil {
		return nil, explain(w.path, metadata.Malformed(body, err))
	}
	return live, err
}

func (s *source) get(ctx context.Context, path string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return s.service.Get(ctx, path)
}

func (s *source) word(ctx context.Context, path string) (string, error) {
	body, err := s.get(ctx, path)
	if err != nil {
		return "", err
	}
	return metadata.Word(body)
}

func (s *source) identity(ctx context.Context) (in kube.Instance, err error) {
	if in.ID, err = s.word(ctx, "instance-id"); err != nil {
		return in, explain("instance-id", err)
	}
	for path, value := range map[string]*string{"placement/region": &in.Region, "placement/availability-zone": &in.Zone} {
		if *value, err = s.word(ctx, path); err != nil && metadata.Status(err) != http.StatusNotFound {
			return in, explain(path, err)
		}
	}
	return in, nil
}

// explain adds the likeliest fix to a failed read.
func explain(path string, err error) error {
	fix := "the service may be throttling this instance; look for another client that polls it hard"
	switch status := metadata.Status(err); {
	case errors.Is(err, metadata.ErrMalformed), status == http.StatusNotFound:
		fix = "make sure that this is EC2, and that no metadata proxy answers in its place (hostNetwork: true avoids one)"
	case strings.Contains(err.Error(), "AWS_EC2_METADATA_DISABLED"):
		fix = "unset that variable"
	case status == http.StatusForbidden:
		fix = "enable the instance's metadata endpoint, or set hostNetwork: true to get past a metadata proxy"
	case errors.Is(err, syscall.ECONNREFUSED):
		fix = "set hostNetwork: true, or check that address, which AWS_EC2_METADATA_SERVICE_ENDPOINT may have changed"
	case status == 0, status == http.StatusUnauthorized:
		fix = "set hostNetwork: true, or raise the instance's metadata hop limit to 2 (HttpPutResponseHopLimit)"
	}
	return fmt.Errorf("reading %s from EC2 metadata: %w: %s", path, err, fix)
}
