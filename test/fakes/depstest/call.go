package depstest

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
)

// Step is an [engine.Runner] for calling one action by hand. Its deadlines
// start as the event's, with no reserve.
type Step struct {
	// Call is ready to pass to the action.
	Call *engine.Call

	mu        sync.Mutex
	scope     engine.Scope
	deadlines engine.Deadlines
	moved     chan struct{}
	progress  []string
	state     json.RawMessage
}

// NewStep prepares a first attempt.
func NewStep(t testing.TB, event engine.Event, node engine.Node) *Step {
	s := &Step{moved: make(chan struct{})}
	s.scope = engine.Scope{Event: event, Node: node, Run: engine.RunInfo{ID: "run", Pipeline: "test", Outcome: engine.Running, Started: time.Now()}}
	s.Call = &engine.Call{Scope: s.scope, Step: "step", IdempotencyKey: "run-step", Attempt: 1, Started: time.Now(), Log: logger(t), Runner: s}
	s.Move(event.Deadline, event.Deadline)
	return s
}

// Run makes one attempt, whose context ends with [engine.ErrTimeout] at the step's deadline.
func (s *Step) Run(ctx context.Context, action *engine.Action, config string) (json.RawMessage, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		for ctx.Err() == nil {
			deadlines := s.Deadlines()
			var due <-chan time.Time
			if !deadlines.Step.IsZero() {
				due = time.After(time.Until(deadlines.Step))
			}
			select {
			case <-due:
				cancel(engine.ErrTimeout)
			case <-deadlines.Changed:
			case <-ctx.Done():
			}
		}
	}()
	return action.Run(ctx, s.Call, json.RawMessage(config))
}

// Move sets the deadlines.
func (s *Step) Move(step, hard time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.moved)
	s.moved = make(chan struct{})
	s.deadlines = engine.Deadlines{Step: step, Hard: hard, Changed: s.moved}
}

// SetScope changes what Current returns.
func (s *Step) SetScope(scope engine.Scope) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scope = scope
}

// Messages returns the progress so far.
func (s *Step) Messages() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.progress)
}

// Deadlines implements [engine.Runner].
func (s *Step) Deadlines() engine.Deadlines {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.deadlines
}

// Current implements [engine.Runner].
func (s *Step) Current() engine.Scope {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.scope
}

// Progress implements [engine.Runner].
func (s *Step) Progress(message string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.progress = append(s.progress, message)
}

// Remember implements [engine.Runner].
func (s *Step) Remember(_ context.Context, state json.RawMessage) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state = state
	return nil
}

// Recall implements [engine.Runner].
func (s *Step) Recall() json.RawMessage {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state
}
