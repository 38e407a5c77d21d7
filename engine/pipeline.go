package engine

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"
)

// Pipeline is the steps to take for some events. Its expressions and templates
// arrive compiled, as functions that are safe for concurrent use; a nil
// condition holds.
type Pipeline struct {
	Name         string
	Events       []EventType
	NodeSelector func(labels map[string]string) bool
	If           func(Scope) (bool, error)
	// StartBefore holds a run until this long before its hard deadline.
	StartBefore time.Duration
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
}

// Settings are a step's rendered settings.
type Settings struct {
	// JSON is an object in the form that [Field.Normalize] gives.
	JSON json.RawMessage
	// Secrets are the strings in it that must be hidden wherever they would be shown.
	Secrets []string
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

func (s *Step) settings(scope Scope) (Settings, error) {
	if s.With == nil {
		return Settings{}, nil
	}
	return s.With(scope)
}
