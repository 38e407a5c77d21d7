// Command greeter is a lastcall plugin.
package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/lastcall-dev/lastcall/plugins/sdk"
)

// config is what a step may say under "with". Its tags give validation, the schema and the docs.
type config struct {
	Greeting string `json:"greeting" default:"Goodbye" doc:"What to say to the node."`
}

// outputs is what later steps see as steps.NAME.outputs.
type outputs struct {
	Message string `json:"message" doc:"What was said."`
}

var greet = sdk.Define(sdk.Definition[config, outputs]{
	Name:    "greet",
	Summary: "Says goodbye to the node.",
	Timeout: 10 * time.Second,

	Validate: func(c config) error {
		if strings.TrimSpace(c.Greeting) == "" {
			return sdk.Invalid("greeting", "must not be blank")
		}
		return nil
	},

	// Run must be safe to repeat, and must return when its context ends.
	// An error is retried, unless it is wrapped in sdk.Permanent.
	Run: func(_ context.Context, call *sdk.Call, c config) (outputs, error) {
		message := fmt.Sprintf("%s, %s", c.Greeting, call.Node.Name)
		call.Log.Info(message, "cause", call.Event.Type)
		return outputs{Message: message}, nil
	},

	// Plan is what "lastcall plan" and a dry run show.
	Plan: func(_ context.Context, call *sdk.Call, c config) (sdk.Plan, error) {
		return sdk.Plan{Summary: fmt.Sprintf("Would say %q to %s.", c.Greeting, call.Node.Name)}, nil
	},
})

func main() { sdk.Serve(greet) }
