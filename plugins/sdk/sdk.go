// Package sdk serves actions and sources written in Go as a lastcall plugin.
//
// An action is a struct of settings and a function:
//
//	type config struct {
//		Topic string `json:"topic" required:"true" doc:"The topic to hand over."`
//	}
//
//	func main() {
//		sdk.Serve(sdk.Define(sdk.Definition[config, sdk.None]{
//			Name:    "move-leaders",
//			Summary: "Moves partition leaders off the node.",
//			Run: func(ctx context.Context, call *sdk.Call, c config) (sdk.None, error) {
//				return sdk.None{}, move(ctx, c.Topic, call.Node.Name)
//			},
//		}))
//	}
//
// The types are those of the engine, so a definition works unchanged whether it
// is served or compiled in. Package sdktest runs one with no host.
// For a source, see [DefineSource] and [ServePlugin].
package sdk

import (
	"time"

	"github.com/lastcall-dev/lastcall/engine"
)

type (
	// Definition is an action as its author writes it: C is the struct of its
	// settings and O that of its outputs, tagged as [engine.Field] describes.
	// Fit, Needs, Ahead and Warm are called only for actions that are compiled in.
	Definition[C, O any] = engine.Definition[C, O]
	// Action is what [Define] returns and [Serve] takes.
	Action = engine.Action
	// None is the settings or the outputs of an action that has none.
	None = engine.None
	// Call is one attempt at one step. In a plugin, its Current method
	// returns the scope as it stood when the attempt began.
	Call = engine.Call
	// Event is one warning about one machine.
	Event = engine.Event
	// Node is what a step knows of the Kubernetes Node.
	Node = engine.Node
	// Pod is what a step under a drain's eachPod knows of its pod.
	Pod = engine.Pod
	// StepResult is what a step knows of an earlier one.
	StepResult = engine.StepResult
	// Plan is what a step would do.
	Plan = engine.Plan
	// FieldError is a fault in one setting, or a warning about it.
	FieldError = engine.FieldError
)

// The traits that a plugin's action may have; see [engine.Traits].
const (
	NeedsNode     = engine.NeedsNode
	NeedsPod      = engine.NeedsPod
	Endless       = engine.Endless
	Destructive   = engine.Destructive
	CompletesHook = engine.CompletesHook
	Drains        = engine.Drains
)

// A call's context ends with one of these as its [context.Cause].
var (
	ErrTimeout   = engine.ErrTimeout
	ErrWithdrawn = engine.ErrWithdrawn
	ErrLost      = engine.ErrLost
	ErrShutdown  = engine.ErrShutdown
)

// Define makes an [Action] of its definition.
func Define[C, O any](d Definition[C, O]) *Action { return engine.Define(d) }

// Permanent marks an error that trying again cannot cure. Every other error is retried.
func Permanent(err error) error { return engine.Permanent(err) }

// RetryAfter marks an error after which the next attempt must wait at least d.
func RetryAfter(err error, d time.Duration) error { return engine.RetryAfter(err, d) }

// Invalid returns a [FieldError] for the setting at path, such as "matchers.0.name".
func Invalid(path, format string, args ...any) error { return engine.Invalid(path, format, args...) }
