package sqs

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/humanize"
)

type healthDetail struct {
	EventARN, Service, EventTypeCode, EventTypeCategory string
	StartTime, StatusCode, EventRegion                  string
	EventDescription                                    []struct{ LatestDescription string }
	AffectedEntities                                    []struct{ EntityValue, Status string }
}

func parseHealth(base engine.Event, raw []byte) ([]notice, error) {
	var detail healthDetail
	if err := decode(raw, &detail); err != nil {
		return nil, fmt.Errorf("its detail: %w", err)
	}
	if detail.Service == "" {
		return nil, errors.New("an AWS Health event that names no service")
	}
	if detail.Service != "EC2" || detail.EventTypeCategory != "scheduledChange" {
		return nil, nil
	}
	base.Type, base.ID, base.Effect = engine.ScheduledMaintenance, humanize.Clip(detail.EventARN, 512), healthEffect(detail.EventTypeCode)
	// The envelope's region is only where the event was delivered.
	base.Region = cmp.Or(humanize.Clip(detail.EventRegion, 32), base.Region)
	base.Description = humanize.Clip(detail.EventTypeCode, 200)
	if len(detail.EventDescription) > 0 {
		firstLine, _, _ := strings.Cut(strings.TrimSpace(detail.EventDescription[0].LatestDescription), "\n")
		base.Description = cmp.Or(humanize.Clip(firstLine, 200), base.Description)
	}
	base.Deadline, _ = parseTime(detail.StartTime)
	closed := strings.EqualFold(detail.StatusCode, "closed") || strings.EqualFold(detail.StatusCode, "completed")

	var notices []notice
	seen := map[string]bool{}
	for _, entity := range detail.AffectedEntities {
		// An id, or an ARN that ends in one. Hosts and volumes are passed over.
		instance := entity.EntityValue[strings.LastIndex(entity.EntityValue, "/")+1:]
		if !instanceID.MatchString(instance) || seen[instance] {
			continue
		}
		seen[instance] = true
		n := notice{Event: base}
		n.InstanceID = strings.Clone(instance)
		n.Attributes = attributes("eventTypeCode", detail.EventTypeCode, "statusCode", detail.StatusCode)
		if closed || entity.Status == "RESOLVED" {
			n.verb = withdrawn
		} else if n.Deadline.IsZero() {
			// Without its date, maintenance that is weeks away would drain the node today.
			return nil, errors.New("a scheduled change with no readable startTime")
		}
		notices = append(notices, n)
	}
	return notices, nil
}

func healthEffect(code string) engine.Effect {
	switch {
	case strings.Contains(code, "PERSISTENT_INSTANCE_RETIREMENT"), strings.Contains(code, "_STOP_"):
		return engine.EffectStop
	case strings.Contains(code, "RETIREMENT"), strings.Contains(code, "TERMINATION"):
		return engine.EffectTerminate
	}
	// Reboots, and work on network or power, after which the machine is back.
	return engine.EffectReboot
}
