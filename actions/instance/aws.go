package instance

import (
	"context"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/awsx"
)

// ec2Instance is terminated through its Auto Scaling group. EC2 never reuses an id, so it has no successor.
type ec2Instance struct {
	clients *awsx.Clients
	call    *engine.Call
	id      string
	shrink  bool
}

// asked is remembered before the request, so that a later attempt knows why the instance is in no group.
type asked struct {
	Group string `json:"group"`
}

func (e ec2Instance) member(ctx context.Context) (*awsx.Region, awsx.Member, error) {
	region, err := e.clients.In(ctx, e.call.Event.Region)
	if err != nil {
		return nil, awsx.Member{}, err
	}
	member, err := region.Groups.Member(ctx, e.id)
	if err != nil {
		return nil, member, err
	}
	// Auto Scaling says the same of an instance that is gone and of one that it never had.
	if member.Group == "" && e.call.Node.Ready && e.call.Event.Group == "" && !e.call.Recall(&asked{}) {
		err = engine.Permanent(fmt.Errorf("cannot terminate %s: it is running outside any Auto Scaling group; keep such nodes out of this pipeline with nodeSelector", e.id))
	}
	return region, member, err
}

func leaving(member awsx.Member) bool {
	return member.Group == "" || strings.Contains(member.State, "Terminat")
}

func (e ec2Instance) terminate(ctx context.Context) (outputs, error) {
	region, member, err := e.member(ctx)
	if err != nil {
		return outputs{}, err
	}
	var earlier asked
	if leaving(member) && e.call.Recall(&earlier) {
		return outputs{resultTerminated, earlier.Group}, nil
	}
	if leaving(member) {
		return outputs{resultGone, member.Group}, nil
	}
	if err := e.call.Remember(ctx, asked{member.Group}); err != nil {
		return outputs{}, err
	}
	reply, err := region.AutoScaling.TerminateInstanceInAutoScalingGroup(ctx, &autoscaling.TerminateInstanceInAutoScalingGroupInput{
		InstanceId: &e.id, ShouldDecrementDesiredCapacity: &e.shrink,
	})
	if err == nil {
		err = activityError(reply.Activity)
	}
	if awsx.Code(err) == "ValidationError" {
		// It may have left in the meantime, or on a try whose reply was lost.
		now, readErr := region.Groups.Member(ctx, e.id)
		if readErr == nil && leaving(now) {
			return outputs{resultGone, member.Group}, nil
		}
		if readErr == nil {
			err = engine.Permanent(err)
		}
	}
	if err != nil {
		return outputs{Group: member.Group}, fmt.Errorf("terminating %s in group %s: %w", e.id, member.Group, err)
	}
	// Waiting any longer would wait for the terminate hook, whose own run may need this run's slot.
	e.call.Progress("waiting for " + member.Group + " to start terminating " + e.id)
	err = until(ctx, e.id+" to leave service", func() (bool, error) {
		now, err := region.Groups.Member(ctx, e.id)
		return err == nil && (leaving(now) || strings.HasPrefix(now.State, "Warmed:")), nil
	})
	if err != nil {
		return outputs{Group: member.Group}, err
	}
	return outputs{resultTerminated, member.Group}, nil
}

func activityError(activity *types.Activity) error {
	if activity == nil || activity.StatusCode != types.ScalingActivityStatusCodeFailed && activity.StatusCode != types.ScalingActivityStatusCodeCancelled {
		return nil
	}
	return fmt.Errorf("the scaling activity ended as %s: %s", activity.StatusCode, aws.ToString(activity.StatusMessage))
}

func (e ec2Instance) plan(ctx context.Context) (engine.Plan, error) {
	_, member, err := e.member(ctx)
	if err != nil {
		return engine.Plan{}, err
	}
	if leaving(member) {
		return engine.Plan{Summary: "do nothing, since " + e.id + " is terminating or gone"}, nil
	}
	return engine.Plan{Summary: "terminate " + e.id + sizeNote(member.Group, e.shrink)}, nil
}
