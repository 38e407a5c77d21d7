package azure

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/metadata"
)

// Unlike time.RFC1123, this takes a day of one digit as well as two.
const notBeforeLayout = "Mon, 2 Jan 2006 15:04:05 GMT"

var eventTypes = []engine.EventType{engine.SpotInterruption, engine.ScheduledMaintenance}

// kind is what one of Azure's types of event means.
type kind struct {
	eventType engine.EventType
	effect    engine.Effect
	// notice is the least that Azure promises.
	notice time.Duration
}

func kindOf(azureType string) kind {
	switch strings.ToLower(azureType) {
	case "preempt":
		return kind{engine.SpotInterruption, engine.EffectTerminate, 30 * time.Second}
	case "freeze":
		return kind{engine.ScheduledMaintenance, engine.EffectMigrate, 15 * time.Minute}
	case "reboot":
		return kind{engine.ScheduledMaintenance, engine.EffectReboot, 15 * time.Minute}
	case "redeploy":
		return kind{engine.ScheduledMaintenance, engine.EffectReboot, 10 * time.Minute}
	case "terminate":
		return kind{engine.ScheduledMaintenance, engine.EffectTerminate, 5 * time.Minute}
	}
	// A new type is taken for an outage that the VM returns from.
	return kind{engine.ScheduledMaintenance, engine.EffectReboot, 5 * time.Minute}
}

// translator makes events of documents. It remembers deadlines, for an event loses its time once it starts.
type translator struct {
	deadlines map[string]time.Time
	// over has the reboots that had started before the first read. This process runs, so the VM is back from them.
	over []string
}

// translate returns the VM's live events by type. A type with a malformed
// event is left out, so that it is neither withdrawn nor holds up the other.
func (t *translator) translate(scheduled []metadata.AzureEvent, vm string, now time.Time) (map[engine.EventType][]engine.Event, error) {
	live := map[engine.EventType][]engine.Event{}
	for _, eventType := range eventTypes {
		live[eventType] = nil
	}
	deadlines := map[string]time.Time{}
	var faults []error
	for _, e := range scheduled {
		if !e.Names(vm) {
			continue
		}
		k := kindOf(e.Type)
		if t.deadlines == nil && e.Started() && k.effect == engine.EffectReboot {
			t.over = append(t.over, e.ID)
		}
		if slices.Contains(t.over, e.ID) {
			k.effect = engine.EffectNone
		}
		deadline, err := t.deadline(e, k, now)
		deadlines[e.ID] = deadline
		if err != nil {
			faults = append(faults, err)
			delete(live, k.eventType)
		}
		if events, sound := live[k.eventType]; sound {
			live[k.eventType] = append(events, engine.Event{
				ID: e.ID, Effect: k.effect, Deadline: deadline, Attributes: attributes(e),
				Description: cmp.Or(e.Description, "Azure has scheduled a "+e.Type+" of this VM"),
			})
		}
	}
	t.deadlines = deadlines
	return live, errors.Join(faults...)
}

func (t *translator) deadline(e metadata.AzureEvent, k kind, now time.Time) (time.Time, error) {
	known := t.deadlines[e.ID]
	switch {
	case e.Type == "":
		return known, fmt.Errorf("%w: Azure event %.40q has no EventType", metadata.ErrMalformed, e.ID)
	case e.Started() && (known.IsZero() || known.After(now)):
		return now, nil
	case e.Started() || e.NotBefore == "":
		return cmp.Or(known, now.Add(k.notice)), nil
	}
	deadline, err := time.Parse(notBeforeLayout, e.NotBefore)
	if err != nil || !metadata.Plausible(deadline) {
		return known, fmt.Errorf("%w: NotBefore of Azure event %.40q is %.40q, not a date like %q", metadata.ErrMalformed, e.ID, e.NotBefore, notBeforeLayout)
	}
	return deadline, nil
}

func attributes(e metadata.AzureEvent) map[string]string {
	return metadata.Attributes(map[string]string{
		"EventId": e.ID, "EventType": e.Type, "EventStatus": e.Status, "EventSource": e.Source,
		"ResourceType": e.ResourceType, "Resources": strings.Join(e.Resources, ","),
		"NotBefore": e.NotBefore, "DurationInSeconds": e.DurationInSeconds.String(),
	})
}
