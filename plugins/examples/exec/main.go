// Command exec is a plugin whose one action runs a program.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/lastcall-dev/lastcall/plugins/sdk"
)

type config struct {
	Command        []string          `json:"command" required:"true" doc:"The program and its arguments. No shell is involved."`
	Undo           []string          `json:"undo" doc:"A program to run, in the same way, if the machine stays."`
	Env            map[string]string `json:"env" secret:"true" doc:"Variables to add to those of the plugin."`
	Dir            string            `json:"dir" doc:"The working directory."`
	RetryExitCodes []int             `json:"retryExitCodes" default:"[75]" doc:"The exit codes after which to try again. Any other but 0 fails the step."`
}

// outputs has whatever keys the program prints.
type outputs map[string]json.RawMessage

var action = sdk.Define(sdk.Definition[config, outputs]{
	Name:    "run",
	Summary: "Runs a program, with the event as JSON on its input.",
	Doc: "The input has the event's keys, and also `node`, `run` and `steps`. " +
		"If the program prints a JSON object, that becomes the step's outputs; other text becomes the output `stdout`. " +
		"Its standard error goes to the log.",
	Validate: validate,
	Run: func(ctx context.Context, call *sdk.Call, c config) (outputs, error) {
		return execute(ctx, call, c, c.Command)
	},
	Undo: func(ctx context.Context, call *sdk.Call, c config) error {
		if len(c.Undo) == 0 {
			return nil
		}
		_, err := execute(ctx, call, c, c.Undo)
		return err
	},
	Plan: func(_ context.Context, _ *sdk.Call, c config) (sdk.Plan, error) {
		plan := sdk.Plan{Summary: fmt.Sprintf("Would run %q.", c.Command)}
		if _, err := exec.LookPath(c.Command[0]); err != nil && c.Dir == "" {
			plan.Warnings = []string{err.Error()}
		}
		return plan, nil
	},
})

func validate(c config) error {
	if len(c.Command) == 0 || c.Command[0] == "" {
		return sdk.Invalid("command", "needs a program")
	}
	if len(c.Command) == 1 && strings.Contains(c.Command[0], " ") {
		return &sdk.FieldError{Path: "command", Warning: true, Message: "is not split at spaces: write a list, as in [kubectl, get, pods]"}
	}
	return nil
}

func main() {
	// A plugin has only the variables that its declaration passes on.
	if os.Getenv("PATH") == "" {
		_ = os.Setenv("PATH", "/usr/local/bin:/usr/bin:/bin")
	}
	sdk.Serve(action)
}
