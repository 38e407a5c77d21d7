package main

import (
	"context"
	"fmt"
	"time"

	"go.opentelemetry.io/otel"

	"github.com/lastcall-dev/lastcall/plugins/sdk"
)

type moveConfig struct {
	Topics []string `json:"topics" required:"true" doc:"The topics to hand over."`
}

type moveOutputs struct {
	Moved int `json:"moved" doc:"How many partitions have a new leader."`
}

// moveLeaders is a whole plugin action. There is no Kafka: it only takes the time that a handover might.
var moveLeaders = sdk.Define(sdk.Definition[moveConfig, moveOutputs]{
	Name:    "move-leaders",
	Summary: "Pretends to move partition leaders off the node.",
	Run: func(ctx context.Context, call *sdk.Call, c moveConfig) (out moveOutputs, err error) {
		const partitions = 6
		for _, topic := range c.Topics {
			_, span := otel.Tracer("kafka").Start(ctx, "move "+topic)
			err := pause(ctx, 500*time.Millisecond)
			span.End()
			if err != nil {
				return out, err
			}
			call.Log.Info(fmt.Sprintf("moved %d partition leaders of topic %s", partitions, topic))
			out.Moved += partitions
		}
		return out, nil
	},
})

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
