package imds

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/metadata"
)

const maintenanceLayout = "2 Jan 2006 15:04:05 GMT"

type maintenance struct{}

type scheduledEvent struct {
	ID                                     string `json:"EventId"`
	Code, Description, State               string
	NotBefore, NotAfter, NotBeforeDeadline string
}

func (maintenance) absent() {}

func (maintenance) parse(body []byte, _ time.Time) ([]engine.Event, error) {
	if !bytes.HasPrefix(bytes.TrimSpace(body), []byte("[")) {
		return nil, errors.New("expected a list")
	}
	var scheduled []scheduledEvent
	if err := json.Unmarshal(body, &scheduled); err != nil {
		return nil, err
	}
	var live []engine.Event
	for _, s := range scheduled {
		if s.over() {
			continue
		}
		start, err := time.Parse(maintenanceLayout, s.NotBefore)
		if err != nil || !metadata.Plausible(start) {
			return nil, fmt.Errorf("NotBefore is %.40q, not a date like %q", s.NotBefore, maintenanceLayout)
		}
		live = append(live, engine.Event{
			ID: s.ID, Effect: s.effect(), Description: s.Description, Deadline: start,
			Attributes: metadata.Attributes(map[string]string{
				"Code": s.Code, "State": s.State, "EventId": s.ID,
				"NotBefore": s.NotBefore, "NotAfter": s.NotAfter, "NotBeforeDeadline": s.NotBeforeDeadline,
			}),
		})
	}
	return live, nil
}

func (s scheduledEvent) over() bool {
	switch strings.ToLower(s.State) {
	case "completed", "canceled", "cancelled":
		return true
	}
	return strings.HasPrefix(s.Description, "[Canceled]") || strings.HasPrefix(s.Description, "[Completed]")
}

// effect counts network and power work, and any new code, as a reboot: an outage that the instance returns from.
func (s scheduledEvent) effect() engine.Effect {
	switch s.Code {
	case "instance-stop":
		return engine.EffectStop
	case "instance-retirement":
		return engine.EffectTerminate
	}
	return engine.EffectReboot
}
