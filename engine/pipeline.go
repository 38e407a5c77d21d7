package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/lastcall-dev/lastcall/internal/redact"
)

// Pipeline is the steps to take for some events. Its expressions and templates
// arrive compiled, as functions that are safe for concurrent use; a nil
// condition holds.
type Pipeline struct {
	Name         string
	Events       []EventType
	NodeSelector func(labels map[string]string) bool
	If           func(Scope) (bool, error)
	// StartBefore makes a run wait until this long before its hard deadline.
	StartBefore time.Duration
	// Hours, if set, reports whether runs may start at a time, and until when that stays so.
	Hours func(time.Time) (allowed bool, until time.Time)
	// ExpireAfter ends the event this long after it was due: at first sight, or when StartBefore says.
	ExpireAfter time.Duration
	// Timeout is the soft deadline, counted from the first ordinary step.
	Timeout     time.Duration
	Concurrency *Concurrency
	// Steps and Finally have names that are unique across both.
	Steps, Finally []Step
}

// Concurrency limits how many nodes a controller works on at once.
type Concurrency struct {
	Limit int
	// Name lets pipelines share slots. It is the pipeline's own name if empty.
	Name string
	// Per names the group that a run counts against. Nil means one group for all.
	Per func(Scope) (string, error)
	// UntilFinished frees a slot when its run succeeds, and not only when the node is gone or given back.
	UntilFinished bool
}

// Step is one use of an action.
type Step struct {
	Name   string
	Action *Action
	// With renders the step's settings. Nil means none.
	With func(Scope) (Settings, error)
	If   func(Scope) (bool, error)
	// Timeout covers all attempts. Zero leaves it to the action.
	Timeout time.Duration
	// Retries limits further attempts after an error. Nil means until time is up.
	Retries         *int
	ContinueOnError bool
	Background      bool
	// EachPod has the steps that a drain takes for its pods. Their names are unique in the pipeline too.
	EachPod []Step
}

// Settings are a step's rendered settings.
type Settings struct {
	// JSON is an object in the form that [Field.Normalize] gives.
	JSON json.RawMessage
	// Secrets are the strings in it that must be hidden wherever they would be shown.
	Secrets []string
}

// Mismatch is a pipeline that is for an event's type, and still does not handle it.
type Mismatch struct {
	Pipeline string `json:"pipeline"`
	Reason   string `json:"reason"`
	// Err is set if its condition could not be evaluated.
	Err error `json:"-"`
}

// Match returns the first pipeline that handles the scope's event, or nil, and those that it passed over.
func Match(pipelines []*Pipeline, scope Scope) (match *Pipeline, passed []Mismatch) {
	for _, p := range pipelines {
		scope.Run.Pipeline, scope.Run.Outcome = p.Name, Running
		if why, err := p.Mismatch(scope); why == "" {
			return p, passed
		} else if slices.Contains(p.Events, scope.Event.Type) {
			passed = append(passed, Mismatch{p.Name, why, err})
		}
	}
	return nil, passed
}

// Mismatch says why the pipeline does not handle the scope's event, or returns
// "" if it does. A condition that fails to evaluate does not match, and is also
// returned as an error.
func (p *Pipeline) Mismatch(scope Scope) (string, error) {
	if !slices.Contains(p.Events, scope.Event.Type) {
		return fmt.Sprintf("its events do not include %s", scope.Event.Type), nil
	}
	if p.NodeSelector != nil && !p.NodeSelector(scope.Node.Labels) {
		return "its nodeSelector does not match the node", nil
	}
	if p.If == nil {
		return "", nil
	}
	switch holds, err := p.If(scope); {
	case err != nil:
		return fmt.Sprintf("its condition failed: %v", err), err
	case !holds:
		return "its condition is false", nil
	}
	return "", nil
}

// step finds an ordinary or a finally step by name.
func (p *Pipeline) step(name string) *Step {
	for _, steps := range [][]Step{p.Steps, p.Finally} {
		for i := range steps {
			if steps[i].Name == name {
				return &steps[i]
			}
		}
	}
	return nil
}

// podStep finds a step for each pod by name, and its neighbours.
func (p *Pipeline) podStep(name string) (*Step, []Step) {
	for _, drain := range slices.Concat(p.Steps, p.Finally) {
		if i := slices.IndexFunc(drain.EachPod, func(s Step) bool { return s.Name == name }); i >= 0 {
			return &drain.EachPod[i], drain.EachPod
		}
	}
	return nil, nil
}

// drainFrom returns the first drain at or after this index, or nil.
func (p *Pipeline) drainFrom(index int) *Step {
	if i := slices.IndexFunc(p.Steps[index:], func(s Step) bool { return s.Action.Traits.Has(Drains) }); i >= 0 {
		return &p.Steps[index+i]
	}
	return nil
}

// stops reports whether the step's failure ends the round.
func stops(step *Step) bool { return !step.ContinueOnError && !step.Background }

// stoppedShort reports whether a round failed before its last step.
func (p *Pipeline) stoppedShort(progress *Progress) bool {
	return (progress.Outcome == Failure || progress.Outcome == Timeout) && slices.ContainsFunc(p.Steps, func(step Step) bool {
		return !step.Background && !progress.done(&step) || stops(&step) && progress.step(step.Name).failed()
	})
}

// reopen returns the steps as another round finds them: the failed ones and finally are to be taken again.
func (p *Pipeline) reopen(steps []StepRecord, running []string) []StepRecord {
	steps = slices.DeleteFunc(steps, func(s StepRecord) bool {
		return !slices.Contains(running, s.Name) && slices.ContainsFunc(p.Finally, func(step Step) bool { return step.Name == s.Name })
	})
	for i, s := range steps {
		if step := p.step(s.Name); step != nil && s.failed() && (stops(step) || step.Action.Traits.Has(Drains|Endless)) {
			steps[i].reopen()
		}
	}
	return steps
}

// whySkipped is empty for a step that runs.
func (s *Step) whySkipped(scope Scope, destructiveDrill bool) (string, error) {
	if s.If != nil {
		if holds, err := s.If(scope); err != nil {
			return "", fmt.Errorf("evaluating its condition: %w", err)
		} else if !holds {
			return "its condition is false", nil
		}
	}
	if s.Action.Traits.Has(Destructive) && scope.Event.Drill && !destructiveDrill {
		return "a drill leaves the instance and its Node in place", nil
	}
	return "", nil
}

// settings renders the step's settings, and adds their secrets to those to hide.
func (s *Step) settings(scope Scope, hide *redact.Secrets) (json.RawMessage, error) {
	if s.With == nil {
		return nil, nil
	}
	settings, err := s.With(scope)
	if hide.Add(settings.Secrets...); err == nil {
		return settings.JSON, nil
	}
	// A file may be a mounted Secret in the middle of a rotation.
	if _, unread := errors.AsType[*fs.PathError](err); !unread {
		err = Permanent(err)
	}
	return nil, fmt.Errorf("rendering its settings: %w", err)
}

// needs asks a drain how long it will take, and is zero if it cannot tell.
func (s *Step) needs(ctx context.Context, call *Call, hide *redact.Secrets) time.Duration {
	settings, err := s.settings(call.Scope, hide)
	defer survive(&err)
	if err != nil || s.Action.Needs == nil {
		return 0
	}
	return s.Action.Needs(ctx, call, settings)
}
