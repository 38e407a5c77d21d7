// Package sdktest runs an action or a source in a test, with no host and no cluster.
//
//	step := sdktest.New(t, action)
//	step.Call.Node.Labels["role"] = "kafka"
//	outputs, err := step.Run(`{"topic": "orders"}`)
package sdktest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/plugins/internal/wire"
)

// Step is one step of a made-up run. Its methods take the step's settings as
// JSON, and validate them first. What one attempt remembers, the next recalls.
type Step struct {
	// Call is what the action is given; change it as the test needs. It starts
	// as a spot interruption of the Node "node-1", with two minutes' notice.
	// An action with the trait NeedsPod also gets the pod "default/app-0", at 127.0.0.1.
	Call *engine.Call
	// Timeout is how long each attempt has: the action's default, else 30 seconds.
	Timeout time.Duration

	t      testing.TB
	action *engine.Action
	runner runner
}

// New prepares a step that uses the action.
func New(t testing.TB, action *engine.Action) *Step {
	s := &Step{t: t, action: action, Timeout: cmp.Or(action.Timeout, 30*time.Second)}
	s.Call = wire.SampleCall()
	if action.Traits.Has(engine.NeedsPod) {
		s.Call.Pod = wire.SamplePod()
	}
	s.Call.Log = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelDebug}))
	s.Call.Runner, s.runner.call = &s.runner, s.Call
	return s
}

// Run makes one attempt and returns its outputs as JSON. Errors are not retried.
func (s *Step) Run(config string) (outputs string, err error) {
	ctx, cancel := s.begin()
	defer cancel()
	encoded, err := s.action.Run(ctx, s.Call, json.RawMessage(config))
	s.Call.Attempt++
	return string(encoded), err
}

// Plan asks what Run would do.
func (s *Step) Plan(config string) (engine.Plan, error) {
	if s.action.Plan == nil {
		return engine.Plan{}, errors.New("the action has no Plan")
	}
	ctx, cancel := s.begin()
	defer cancel()
	return s.action.Plan(ctx, s.Call, json.RawMessage(config))
}

// Undo reverts what Run did.
func (s *Step) Undo(config string) error {
	if s.action.Undo == nil {
		return errors.New("the action has no Undo")
	}
	ctx, cancel := s.begin()
	defer cancel()
	return s.action.Undo(ctx, s.Call, json.RawMessage(config))
}

// Validate returns every fault in the settings, warnings included.
func (s *Step) Validate(config string) []engine.FieldError {
	return engine.FieldErrors(s.action.Validate(s.t.Context(), json.RawMessage(config)))
}

// Progress returns the progress that the action has reported so far.
func (s *Step) Progress() []string {
	s.runner.mu.Lock()
	defer s.runner.mu.Unlock()
	return slices.Clone(s.runner.progress)
}

// Retryable reports whether lastcall would try again after err.
func Retryable(err error) bool {
	retry, _ := engine.Retryable(err)
	return err != nil && retry
}

func (s *Step) begin() (context.Context, context.CancelFunc) {
	s.runner.mu.Lock()
	defer s.runner.mu.Unlock()
	s.runner.deadline = time.Now().Add(s.Timeout)
	return context.WithDeadlineCause(s.t.Context(), s.runner.deadline, engine.ErrTimeout)
}

type runner struct {
	call *engine.Call

	mu       sync.Mutex
	deadline time.Time
	progress []string
	state    json.RawMessage
}

func (r *runner) Current() engine.Scope { return r.call.Scope }

func (r *runner) Deadlines() engine.Deadlines {
	r.mu.Lock()
	defer r.mu.Unlock()
	return engine.Deadlines{Step: r.deadline, Hard: r.call.Event.Deadline}
}

func (r *runner) Progress(message string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.progress = append(r.progress, message)
}

func (r *runner) Remember(_ context.Context, state json.RawMessage) error {
	if len(state) > 256 && r.call.Pod != nil {
		return engine.Permanent(fmt.Errorf("the step's state has %d bytes, over the limit of 256 for a pod", len(state)))
	}
	if len(state) > 16<<10 {
		return engine.Permanent(fmt.Errorf("the step's state has %d bytes, over the limit of 16 KiB", len(state)))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state = state
	return nil
}

func (r *runner) Recall() json.RawMessage {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state
}
