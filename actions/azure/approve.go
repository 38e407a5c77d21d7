// Package azure has the action that lets an Azure scheduled event start early.
package azure

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/metadata"
	"github.com/lastcall-dev/lastcall/internal/tracing"
)

const callTimeout = 5 * time.Second

type config struct {
	Shared bool `json:"shared" doc:"Approve an event that names other VMs too. Azure then starts it on all of them, drained or not."`
}

type outputs struct {
	Approved bool   `json:"approved" doc:"Whether Azure was told to start the event."`
	Reason   string `json:"reason,omitempty" doc:"Why it was not."`
}

// Approve returns the azure.approve action.
func Approve(d *deps.Deps) *engine.Action {
	a := approver{d}
	return engine.Define(engine.Definition[config, outputs]{
		Name:    "azure.approve",
		Summary: "Tells Azure to start the scheduled event now, without waiting for its time.",
		Doc: "Put it after `drain`, as the last ordinary step. An approval releases every VM that the event names, " +
			"so an event shared with other VMs is left to start at its own time unless `shared` is set. " +
			"The step does nothing for an event that has started, has gone, or did not come from Azure. It uses the `azure` source's `endpoint`.",
		Traits: engine.CompletesHook | engine.Destructive,
		Fit:    fit,
		Run:    a.run,
		Plan:   a.plan,
	})
}

func fit(_ config, at engine.Placement) error {
	switch {
	case at.Role == engine.Controller:
		return engine.Invalid("", "azure.approve talks to the VM's own metadata service, so it works only in an agent with the azure source")
	case at.Finally:
		return &engine.FieldError{Warning: true, Message: "in finally, azure.approve releases the VM even after a failed drain; make it the last ordinary step"}
	}
	return nil
}

type approver struct{ deps *deps.Deps }

func (a approver) run(ctx context.Context, call *engine.Call, c config) (outputs, error) {
	if call.Event.Provider != "azure" || call.Event.Drill {
		return outputs{Reason: "the event did not come from Azure"}, nil
	}
	service := a.deps.Metadata.OpenedAzure()
	// Read afresh: the list of VMs can grow, and the recorded event is only the Node's word.
	var scheduled []metadata.AzureEvent
	err := tracing.Call(ctx, "read scheduled events", callTimeout, func(ctx context.Context) (err error) {
		scheduled, err = service.Events(ctx)
		return err
	})
	if err != nil {
		return outputs{}, err
	}
	if reason := objection(scheduled, call.Event, c); reason != "" {
		call.Log.Info("not approving the event", "reason", reason)
		return outputs{Reason: reason}, nil
	}
	err = tracing.Call(ctx, "approve scheduled event", callTimeout, func(ctx context.Context) error { return service.Approve(ctx, call.Event.ID) })
	if metadata.Status(err) == http.StatusBadRequest {
		err = engine.Permanent(err)
	}
	return outputs{Approved: err == nil}, err
}

// objection says why the event must not or need not be approved.
func objection(scheduled []metadata.AzureEvent, event engine.Event, c config) string {
	i := slices.IndexFunc(scheduled, func(e metadata.AzureEvent) bool { return e.ID == event.ID && e.Names(event.InstanceID) })
	if i < 0 {
		return "Azure no longer lists the event for this VM"
	}
	if scheduled[i].Started() {
		return "the event has already started"
	}
	if others := scheduled[i].Others(event.InstanceID); len(others) > 0 && !c.Shared {
		return fmt.Sprintf("it would also release %d other VM(s): %.200s; set shared: true to allow that", len(others), strings.Join(others, ", "))
	}
	return ""
}

// plan asks nothing of the metadata service, since it is mostly made away from the VM.
func (approver) plan(_ context.Context, call *engine.Call, c config) (engine.Plan, error) {
	if call.Event.Provider != "azure" {
		return engine.Plan{Summary: "do nothing, since the node is not on Azure"}, nil
	}
	if c.Shared {
		return engine.Plan{
			Summary:  "tell Azure to start the event now",
			Warnings: []string{"every other VM that the event names is released too, drained or not"},
		}, nil
	}
	return engine.Plan{Summary: "tell Azure to start the event now, if it names only " + call.Event.InstanceID}, nil
}
