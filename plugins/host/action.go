package host

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/plugins/internal/wire"
	pb "github.com/lastcall-dev/lastcall/proto/lastcall/plugin/v1"
)

// remote is an action or a source of whichever process serves the plugin at the moment.
type remote struct {
	host                   *Host
	plugin, action, source string
}

func (r remote) bind(d described) *engine.Action {
	a := *d.Action
	if a.Timeout == 0 && !a.Traits.Has(engine.Endless|engine.Drains) {
		a.Timeout = defaultStepTimeout
	}
	// However slow a plugin is, the drain after it starts in time.
	if !a.Traits.Has(engine.Endless | engine.Drains) {
		a.Traits |= engine.Waits
	}
	a.Validate, a.Run = r.validate, r.run
	if d.hasPlan {
		a.Plan = r.plan
	}
	if d.hasUndo {
		a.Undo = r.undo
	}
	return &a
}

func (r remote) resolve(ctx context.Context) (*instance, described, error) {
	i, err := r.host.await(ctx, r.plugin)
	if err != nil {
		return nil, described{}, err
	}
	d, ok := i.find(r.action)
	if !ok {
		return nil, d, engine.Permanent(fmt.Errorf("plugin %s has no action %s", r.plugin, r.action))
	}
	return i, d, nil
}

func (r remote) validate(ctx context.Context, config json.RawMessage) error {
	ctx, cancel := context.WithTimeoutCause(ctx, validateTimeout, fmt.Errorf("no answer within %s", validateTimeout))
	defer cancel()
	i, d, err := r.resolve(ctx)
	if err != nil {
		return err
	}
	_, faults, err := r.check(ctx, i, d.Config, config)
	return errors.Join(faults, err)
}

// check returns the settings in their canonical form and their faults, or an error if the plugin could not be asked.
func (r remote) check(ctx context.Context, i *instance, settings engine.Field, config json.RawMessage) (normal string, faults, err error) {
	if config, faults = settings.Normalize(config); faults != nil {
		return "", faults, nil
	}
	if normal = wire.Text(string(config)); normal == "null" {
		normal = "{}"
	}
	reply, err := i.service.Validate(ctx, &pb.ValidateRequest{Action: r.action, Source: r.source, ConfigJson: normal})
	if err != nil && status.Code(err) != codes.Unimplemented {
		return "", nil, r.failure(ctx, i, err)
	}
	return normal, wire.DecodeFaults(reply.GetFaults()), nil
}

func (r remote) run(ctx context.Context, call *engine.Call, config json.RawMessage) (json.RawMessage, error) {
	i, d, err := r.resolve(ctx)
	if err != nil {
		return nil, err
	}
	result, err := r.converse(ctx, i, d, i.service.Run, call, config)
	outputs := bytes.TrimSpace(wire.JSON(result.GetOutputsJson()))
	switch {
	case len(outputs) == 0 || string(outputs) == "{}" || string(outputs) == "null":
		return nil, err
	case outputs[0] == '{' && json.Valid(outputs):
		return outputs, err
	case err != nil:
		return nil, err
	}
	return nil, engine.Permanent(fmt.Errorf("plugin %s returned outputs that are not a JSON object", r.plugin))
}

func (r remote) plan(ctx context.Context, call *engine.Call, config json.RawMessage) (engine.Plan, error) {
	i, d, err := r.resolve(ctx)
	if err != nil {
		return engine.Plan{}, err
	}
	if !d.hasPlan {
		return engine.Plan{Summary: d.Summary}, nil
	}
	result, err := r.converse(ctx, i, d, i.service.Plan, call, config)
	plan := wire.DecodePlan(result.GetPlan())
	if plan.Data != nil && !json.Valid(plan.Data) {
		return engine.Plan{}, engine.Permanent(fmt.Errorf("plugin %s returned a plan whose data is not JSON", r.plugin))
	}
	return plan, err
}

func (r remote) undo(ctx context.Context, call *engine.Call, config json.RawMessage) error {
	i, d, err := r.resolve(ctx)
	if err != nil || !d.hasUndo {
		return err
	}
	_, err = r.converse(ctx, i, d, i.service.Undo, call, config)
	return err
}

// failure puts a gRPC error into words that say what the plugin did.
func (r remote) failure(ctx context.Context, i *instance, err error) error {
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		<-ctx.Done() // gRPC can notice first
	}
	if ctx.Err() != nil {
		return fmt.Errorf("plugin %s did not answer: %w", r.plugin, context.Cause(ctx))
	}
	s := status.Convert(err)
	message := wire.Line(s.Message())
	switch s.Code() {
	case codes.ResourceExhausted:
		if strings.Contains(message, "larger than max") {
			return engine.Permanent(fmt.Errorf("plugin %s sent a reply that is over the limit of 1 MiB", r.plugin))
		}
	case codes.Unimplemented, codes.NotFound, codes.InvalidArgument:
		return engine.Permanent(fmt.Errorf("plugin %s refused the call: %s", r.plugin, message))
	case codes.Unavailable, codes.Canceled:
		// The connection breaks a moment before the exit status is known.
		select {
		case <-i.process.exited:
			return fmt.Errorf("plugin %s %w", r.plugin, i.process.fate())
		case <-time.After(time.Second):
		case <-ctx.Done():
		}
	}
	return fmt.Errorf("plugin %s: %s", r.plugin, message)
}
