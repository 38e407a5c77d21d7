package host

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
	"github.com/lastcall-dev/lastcall/plugins/internal/wire"
	pb "github.com/lastcall-dev/lastcall/proto/lastcall/plugin/v1"
)

const defaultSilence = time.Minute

// describedSource is a source as one process of a plugin describes it, without functions.
type describedSource struct {
	engine.SourceType
	maxSilence time.Duration
}

// Sources returns those of a plugin that [Host.Open] has started, named PLUGIN/SOURCE. The context bounds their Validate.
func (h *Host) Sources(ctx context.Context, plugin string) (all []*engine.SourceType) {
	s := h.supervisor(plugin)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range s.sources {
		r := remote{host: h, plugin: plugin, source: d.Name}
		t := r.bindSource(d.SourceType)
		t.Validate = func(config json.RawMessage) error { return r.validateSource(ctx, config) }
		all = append(all, t)
	}
	return all
}

// LateSource stands in for a source of a plugin that could not start. It accepts any settings, and works once the plugin is up.
func (h *Host) LateSource(plugin, source string) *engine.SourceType {
	return remote{host: h, plugin: plugin, source: source}.bindSource(engine.SourceType{})
}

func (r remote) bindSource(t engine.SourceType) *engine.SourceType {
	t.Name, t.Sample = r.plugin+"/"+r.source, func(json.RawMessage, *engine.Event, engine.Node) {}
	t.Open = func(config json.RawMessage) (engine.Source, error) { return &source{r, t.Name, config}, nil }
	return &t
}

func (r remote) resolveSource(ctx context.Context) (*instance, describedSource, error) {
	i, err := r.host.await(ctx, r.plugin)
	if err != nil {
		return nil, describedSource{}, err
	}
	d, ok := i.findSource(r.source)
	if !ok {
		return nil, d, fmt.Errorf("plugin %s has no source %s", r.plugin, r.source)
	}
	return i, d, nil
}

// validateSource only warns of a plugin that cannot be asked. The settings are checked again before each Watch.
func (r remote) validateSource(ctx context.Context, config json.RawMessage) (faults error) {
	ctx, cancel := context.WithTimeoutCause(ctx, validateTimeout, fmt.Errorf("no answer within %s", validateTimeout))
	defer cancel()
	i, d, err := r.resolveSource(ctx)
	if err == nil {
		_, faults, err = r.check(ctx, i, d.Config, config)
	}
	if err != nil {
		return &engine.FieldError{Message: "checking the settings: " + err.Error(), Warning: true}
	}
	return faults
}

// source is a plugin's source with its settings.
type source struct {
	remote
	name   string
	config json.RawMessage
}

// Run outlasts every fault of the plugin. Only a sound report withdraws anything.
func (s *source) Run(ctx context.Context, sink engine.Sink) {
	const longestPause = 5 * time.Second
	part, d := "source/"+s.name, s.host.deps
	defer s.host.health.Clear(part)
	to := newDelivery(d, s.name, sink)
	request := &pb.WatchRequest{DryRun: d.DryRun}
	if d.Role == engine.Agent {
		request.Node = d.NodeName
	}
	for failures := 1; ctx.Err() == nil; failures++ {
		began := time.Now()
		err := s.watch(ctx, d.Role, request, func(types []engine.EventType, notices []notice, err error) bool {
			if errors.Is(err, errMalformed) {
				d.Health.Malformed(s.name)
			}
			if err == nil {
				to.deliver(types, notices)
			}
			s.host.health.Set(part, err)
			return true
		})
		if ctx.Err() == nil {
			s.host.health.Set(part, err)
		}
		if time.Since(began) > s.host.timing.stable {
			failures = 1
		}
		timeutil.Sleep(ctx, timeutil.Backoff(failures, longestPause))
	}
}

// Check waits for the first report.
func (s *source) Check(ctx context.Context) error {
	_, err := s.first(ctx, s.host.deps.NodeName)
	return err
}

func (s *source) first(ctx context.Context, node string) (notices []notice, fault error) {
	err := s.watch(ctx, "", &pb.WatchRequest{Node: node, DryRun: true}, func(_ []engine.EventType, reported []notice, err error) bool {
		notices, fault = reported, err
		return false
	})
	return notices, errors.Join(err, fault)
}

// watch passes on each report until take returns false, or else says why the call has ended. The role is empty for any.
func (s *source) watch(ctx context.Context, role engine.Role, request *pb.WatchRequest, take func([]engine.EventType, []notice, error) bool) error {
	i, d, err := s.resolveSource(ctx)
	if err != nil {
		return err
	}
	if role != "" && d.Role != role {
		return fmt.Errorf("%s is a source for the %s role, and this process has the other", s.name, d.Role)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(d.maxSilence, func() {
		cancel(fmt.Errorf("its source %s has been silent for %s", s.source, d.maxSilence))
		i.account(0, errSilent)
	})
	defer silence.Stop()

	var faults error
	request.Source = s.source
	request.ConfigJson, faults, err = s.check(ctx, i, d.Config, s.config)
	output, hideSettings := s.host.supervisor(s.plugin).output, hider(&engine.Call{}, d.Config, request.GetConfigJson())
	hide := func(text string) string { return output.clean(hideSettings(text)) }
	if err != nil || slices.ContainsFunc(engine.FieldErrors(faults), func(f engine.FieldError) bool { return !f.Warning }) {
		return errors.New(hide(errors.Join(err, faults).Error()))
	}
	stream, err := pb.NewSourceServiceClient(i.conn).Watch(ctx, request)
	for err == nil {
		var response *pb.WatchResponse
		if response, err = stream.Recv(); err == nil {
			silence.Reset(d.maxSilence)
			if notices, fault := d.read(response, hide); !take(d.Events, notices, fault) {
				return nil
			}
			// Each report costs more to handle than its bytes do.
			output.limit.pace(proto.Size(response) + 16<<10)
		}
	}
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("plugin %s ended its source %s, which must go on until it is stopped", s.plugin, s.source)
	}
	return errors.New(hide(s.failure(ctx, i, err).Error()))
}

// notice is an event, and what the plugin calls its Node.
type notice struct {
	engine.Event
	node string
}

var errMalformed = errors.New("its report is malformed")

// read refuses a whole report for one bad notice, since leaving that out would withdraw it.
func (d describedSource) read(response *pb.WatchResponse, hide func(string) string) (notices []notice, err error) {
	if text := response.GetError(); text != "" {
		return nil, errors.New(hide(text))
	}
	for _, reported := range response.GetNotices() {
		n := notice{wire.DecodeNotice(reported), reported.GetNode()}
		if err := d.checkNotice(n); err != nil {
			return nil, fmt.Errorf("%w: %s", errMalformed, hide(err.Error()))
		}
		n.ID, n.Description = hide(n.ID), hide(n.Description)
		for key, value := range n.Attributes {
			n.Attributes[key] = hide(value)
		}
		notices = append(notices, n)
	}
	return notices, nil
}
