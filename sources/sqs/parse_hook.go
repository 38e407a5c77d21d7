package sqs

import (
	"errors"
	"fmt"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/awsx"
	"github.com/lastcall-dev/lastcall/internal/humanize"
)

// hookDetail leaves out NotificationMetadata, which may hold secrets.
type hookDetail struct {
	LifecycleActionToken, LifecycleHookName, LifecycleTransition string
	AutoScalingGroupName, Origin, Destination, Action            string
	Instance                                                     string `json:"EC2InstanceId"`
}

func parseHook(base engine.Event, raw []byte) ([]notice, error) {
	var detail hookDetail
	if err := decode(raw, &detail); err != nil {
		return nil, fmt.Errorf("its detail: %w", err)
	}
	if !instanceID.MatchString(detail.Instance) {
		return nil, errNoInstance
	}
	if detail.AutoScalingGroupName == "" || detail.LifecycleHookName == "" {
		return nil, errors.New("names no group or no lifecycle hook")
	}
	n := notice{Event: base}
	n.Attributes = attributes(
		awsx.AttrToken, detail.LifecycleActionToken, awsx.AttrHook, detail.LifecycleHookName, awsx.AttrGroup, detail.AutoScalingGroupName,
		"LifecycleTransition", detail.LifecycleTransition, "Origin", detail.Origin, "Destination", detail.Destination, "Action", detail.Action)
	n.ID, n.InstanceID, n.Group = n.Attributes[awsx.AttrToken], detail.Instance, n.Attributes[awsx.AttrGroup]
	parking := detail.Destination == "WarmPool"
	switch launch := detail.LifecycleTransition == awsx.Launching; {
	case launch && parking:
		n.Type, n.Effect, n.Description = engine.LifecycleLaunch, engine.EffectNone, "Auto Scaling is launching the instance into the warm pool"
	case launch:
		n.Type, n.Effect, n.Description = engine.LifecycleLaunch, engine.EffectNone, "Auto Scaling is putting the instance into service"
	case detail.LifecycleTransition != awsx.Terminating:
		return nil, fmt.Errorf("unknown lifecycle transition %q", humanize.Clip(detail.LifecycleTransition, 80))
	case detail.Action == "ReplaceRootVolume":
		n.Type, n.Effect, n.Description = engine.LifecycleTerminate, engine.EffectReboot, "Auto Scaling is replacing the instance's root volume"
	case parking:
		n.Type, n.Effect, n.Description = engine.LifecycleTerminate, engine.EffectStop, "Auto Scaling is returning the instance to the warm pool"
	default:
		n.Type, n.Effect, n.Description = engine.LifecycleTerminate, engine.EffectTerminate, "Auto Scaling is terminating the instance"
	}
	return []notice{n}, nil
}
