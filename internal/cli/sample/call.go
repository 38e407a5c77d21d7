package sample

import (
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/record"
)

// Scope is what the first step of a pipeline would see of an event.
func Scope(event engine.Event, node *corev1.Node, p *engine.Pipeline) engine.Scope {
	const id = "sample"
	event.ID = id
	scope := engine.Scope{
		Event: event, Node: record.NodeOf(node), Steps: map[string]engine.StepResult{},
		Run: engine.RunInfo{ID: id, Pipeline: p.Name, Outcome: engine.Running, TraceID: strings.Repeat("0", 32), Started: event.NoticeTime},
	}
	for _, step := range slices.Concat(p.Steps, p.Finally) {
		scope.Steps[step.Name] = engine.StepResult{Outcome: engine.Skipped}
	}
	return scope
}

// Call is the call with which to ask a step for its plan.
func Call(scope engine.Scope, step string, started time.Time, deadlines engine.Deadlines) *engine.Call {
	return &engine.Call{
		Scope: scope, Step: step, IdempotencyKey: scope.Run.ID, Attempt: 1, Started: started,
		Log: slog.New(slog.DiscardHandler), Runner: still{scope, deadlines},
	}
}

// still is the runner of a run in which nothing moves.
type still struct {
	scope     engine.Scope
	deadlines engine.Deadlines
}

func (s still) Deadlines() engine.Deadlines                   { return s.deadlines }
func (s still) Current() engine.Scope                         { return s.scope }
func (still) Progress(string)                                 {}
func (still) Remember(context.Context, json.RawMessage) error { return nil }
func (still) Recall() json.RawMessage                         { return nil }
