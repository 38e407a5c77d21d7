package elb

import (
	"context"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/lastcall-dev/lastcall/internal/awsx"
)

// groupsAPI reaches the target groups of application, network and gateway load balancers.
type groupsAPI struct{ client *awsx.ELBv2 }

func (a groupsAPI) list(ctx context.Context, marker *string) ([]balancer, *string, error) {
	out, err := a.client.DescribeTargetGroups(ctx, &elbv2.DescribeTargetGroupsInput{Marker: marker, PageSize: aws.Int32(pageSize)})
	if err != nil {
		return nil, nil, err
	}
	var page []balancer
	for _, group := range out.TargetGroups {
		if group.TargetType != types.TargetTypeEnumLambda && group.TargetType != types.TargetTypeEnumAlb {
			page = append(page, balancer{
				id: aws.ToString(group.TargetGroupArn), name: "target group " + aws.ToString(group.TargetGroupName),
				ip: group.TargetType == types.TargetTypeEnumIp, behind: group.LoadBalancerArns,
			})
		}
	}
	return page, out.NextMarker, nil
}

func (a groupsAPI) tags(ctx context.Context, ids []string) (map[string]map[string]string, error) {
	out, err := a.client.DescribeTags(ctx, &elbv2.DescribeTagsInput{ResourceArns: ids})
	if err != nil {
		return nil, err
	}
	all := map[string]map[string]string{}
	for _, described := range out.TagDescriptions {
		tags := map[string]string{}
		for _, tag := range described.Tags {
			tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
		}
		all[aws.ToString(described.ResourceArn)] = tags
	}
	return all, nil
}

func (a groupsAPI) health(ctx context.Context, id string) (map[target]state, error) {
	out, err := a.client.DescribeTargetHealth(ctx, &elbv2.DescribeTargetHealthInput{TargetGroupArn: &id})
	if err != nil {
		return nil, err
	}
	states := map[target]state{}
	for _, described := range out.TargetHealthDescriptions {
		if described.Target == nil || described.TargetHealth == nil || described.TargetHealth.Reason == types.TargetHealthReasonEnumNotRegistered {
			continue
		}
		t := newTarget(described.Target.Id, aws.ToInt32(described.Target.Port))
		if !strings.HasPrefix(t.id, "i-") {
			t.zone = aws.ToString(described.Target.AvailabilityZone)
		}
		// A target that is unhealthy.draining may be registered still, and get traffic again once it recovers.
		switch health := described.TargetHealth; {
		case health.State == types.TargetHealthStateEnumDraining, health.Reason == types.TargetHealthReasonEnumDeregistrationInProgress:
			states[t] = draining
		case health.State == types.TargetHealthStateEnumUnused:
			states[t] = idle
		default:
			// Unhealthy targets get traffic too, once all of a group's are.
			states[t] = serving
		}
	}
	return states, nil
}

func (a groupsAPI) deregister(ctx context.Context, id string, targets []target) error {
	_, err := a.client.DeregisterTargets(ctx, &elbv2.DeregisterTargetsInput{TargetGroupArn: &id, Targets: describeTargets(targets)})
	return err
}

func (a groupsAPI) register(ctx context.Context, id string, targets []target) error {
	_, err := a.client.RegisterTargets(ctx, &elbv2.RegisterTargetsInput{TargetGroupArn: &id, Targets: describeTargets(targets)})
	return err
}

func describeTargets(targets []target) []types.TargetDescription {
	described := make([]types.TargetDescription, len(targets))
	for i, t := range targets {
		if described[i].Id = &t.id; t.port != 0 {
			described[i].Port = &t.port
		}
		if t.zone != "" {
			described[i].AvailabilityZone = &t.zone
		}
	}
	return described
}
