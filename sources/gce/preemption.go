package gce

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/metadata"
)

// preemption follows the key "preempted", which gives no time: the deadline counts from first sight.
type preemption struct {
	notice time.Duration
	report func(engine.EventType, []engine.Event)
	live   []engine.Event
}

func (p *preemption) take(_ context.Context, body []byte) error {
	switch value(body) {
	case "TRUE":
		if p.live == nil {
			p.live = []engine.Event{{
				Effect: engine.EffectTerminate, Deadline: time.Now().Add(p.notice),
				Description: "Compute Engine has preempted this VM",
				Attributes:  map[string]string{"preempted": "TRUE"},
			}}
		}
	case "FALSE":
		p.live = nil
	default:
		return metadata.Malformed(body, errors.New("expected TRUE or FALSE"))
	}
	p.report(engine.SpotInterruption, p.live)
	return nil
}

// value reads a one-word reply, as text or as a JSON string.
func value(body []byte) string {
	return strings.ToUpper(strings.Trim(string(body), "\" \t\r\n"))
}
