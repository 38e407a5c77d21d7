package sqs

import (
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// spotNotice is how long before the interruption EC2 issues its warning.
const spotNotice = 2 * time.Minute

type ec2Detail struct {
	Instance        string `json:"instance-id"`
	Action          string `json:"instance-action"`
	TerminationTime string `json:"instance-termination-time"`
	Lifecycle       string `json:"instance-lifecycle"`
	State           string `json:"state"`
	Reservation     string `json:"capacity-reservation-id"`
	EndDate         string `json:"end-date"`
}

func parseEC2(base engine.Event, detailType string, raw []byte) ([]notice, error) {
	var detail ec2Detail
	if err := decode(raw, &detail); err != nil {
		return nil, fmt.Errorf("its detail: %w", err)
	}
	n := notice{Event: base}
	n.InstanceID, n.Description = detail.Instance, detailType
	n.Attributes = attributes("instance-action", detail.Action, "instance-termination-time", detail.TerminationTime,
		"instance-lifecycle", detail.Lifecycle, "state", detail.State)
	switch detailType {
	case "EC2 Spot Instance Interruption Warning", "EC2 Capacity Reservation Instance Interruption Warning":
		n.interrupt(detail)
	case "EC2 Instance Rebalance Recommendation":
		n.Type, n.Effect = engine.RebalanceRecommendation, engine.EffectNone
	case "EC2 Instance State-change Notification":
		n.Type, n.Description = engine.InstanceStateChange, "The instance's state is "+detail.State
		switch detail.State {
		case "pending", "running":
			n.verb = running
		case "stopping", "stopped":
			n.Effect = engine.EffectStop
		case "shutting-down", "terminated":
			n.Effect = engine.EffectTerminate
		default:
			return nil, fmt.Errorf("unknown instance state %q", humanize.Clip(detail.State, 32))
		}
	case "Capacity Block Reservation Expiration Warning", "Capacity Block Expiration Warning":
		return n.endOfBlock(detail)
	default:
		return nil, fmt.Errorf("unknown detail-type %q", humanize.Clip(detailType, 80))
	}
	if !instanceID.MatchString(n.InstanceID) {
		return nil, errNoInstance
	}
	return []notice{n}, nil
}

func (n *notice) interrupt(detail ec2Detail) {
	n.Type, n.Effect, n.Deadline = engine.SpotInterruption, engine.EffectTerminate, n.NoticeTime.Add(spotNotice)
	switch detail.Action {
	case "stop":
		n.Effect = engine.EffectStop
	case "hibernate":
		// Hibernation begins at once.
		n.Effect, n.Deadline = engine.EffectHibernate, n.NoticeTime
	}
	if at, ok := parseTime(detail.TerminationTime); ok {
		n.Deadline = at
	}
}

var reservationID = regexp.MustCompile(`^cr-[0-9a-z]{1,40}$`)

// endOfBlock names no instance. EC2 begins to terminate them ten minutes after this warning, and half an hour before the end at the latest.
func (n *notice) endOfBlock(detail ec2Detail) ([]notice, error) {
	end, ok := parseTime(detail.EndDate)
	if !ok || !reservationID.MatchString(detail.Reservation) {
		return nil, errors.New("names no capacity reservation and its end")
	}
	n.Type, n.Effect, n.ID, n.reservation = engine.ScheduledMaintenance, engine.EffectTerminate, detail.Reservation, detail.Reservation
	n.Deadline = timeutil.Earlier(n.NoticeTime.Add(10*time.Minute), end.Add(-30*time.Minute))
	n.Attributes = attributes("capacity-reservation-id", detail.Reservation, "end-date", detail.EndDate)
	return []notice{*n}, nil
}

// off reports whether the notice says that the machine has stopped running.
func (n *notice) off() bool {
	state := n.Attributes["state"]
	return n.Type == engine.InstanceStateChange && (state == "stopped" || state == "terminated")
}
