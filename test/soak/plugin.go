package main

import (
	"context"
	"time"

	"github.com/lastcall-dev/lastcall/plugins/sdk"
)

type worked struct {
	Instance string `json:"instance" doc:"The instance that the work was for."`
}

// work takes long enough that a plugin which is killed is often in the middle of a call.
var work = sdk.Define(sdk.Definition[sdk.None, worked]{
	Name:    "work",
	Summary: "Takes a moment.",
	Run: func(ctx context.Context, call *sdk.Call, _ sdk.None) (worked, error) {
		pause(ctx, 500*time.Millisecond)
		return worked{call.Event.InstanceID}, context.Cause(ctx)
	},
})
