package elb

import (
	"context"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbv1 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"

	"github.com/lastcall-dev/lastcall/internal/awsx"
)

// classicAPI reaches classic load balancers.
type classicAPI struct{ client *awsx.ELB }

func (a classicAPI) list(ctx context.Context, marker *string) ([]balancer, *string, error) {
	out, err := a.client.DescribeLoadBalancers(ctx, &elbv1.DescribeLoadBalancersInput{Marker: marker, PageSize: aws.Int32(pageSize)})
	if err != nil {
		return nil, nil, err
	}
	var page []balancer
	for _, described := range out.LoadBalancerDescriptions {
		id := aws.ToString(described.LoadBalancerName)
		b := balancer{id: id, name: "classic load balancer " + id}
		for _, instance := range described.Instances {
			b.instances = append(b.instances, aws.ToString(instance.InstanceId))
		}
		page = append(page, b)
	}
	return page, out.NextMarker, nil
}

func (a classicAPI) tags(ctx context.Context, ids []string) (map[string]map[string]string, error) {
	out, err := a.client.DescribeTags(ctx, &elbv1.DescribeTagsInput{LoadBalancerNames: ids})
	if err != nil {
		return nil, err
	}
	all := map[string]map[string]string{}
	for _, described := range out.TagDescriptions {
		tags := map[string]string{}
		for _, tag := range described.Tags {
			tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
		}
		all[aws.ToString(described.LoadBalancerName)] = tags
	}
	return all, nil
}

func (a classicAPI) health(ctx context.Context, id string) (map[target]state, error) {
	out, err := a.client.DescribeInstanceHealth(ctx, &elbv1.DescribeInstanceHealthInput{LoadBalancerName: &id})
	if err != nil {
		return nil, err
	}
	states := map[target]state{}
	for _, described := range out.InstanceStates {
		// A draining instance is still InService: only the description tells.
		t, description := newTarget(described.InstanceId, 0), strings.ToLower(aws.ToString(described.Description))
		switch {
		case strings.Contains(description, "not currently registered"):
		case aws.ToString(described.State) == "OutOfService":
			states[t] = idle
		case strings.Contains(description, "deregistration"):
			states[t] = draining
		default:
			states[t] = serving
		}
	}
	return states, nil
}

func (a classicAPI) deregister(ctx context.Context, id string, targets []target) error {
	_, err := a.client.DeregisterInstancesFromLoadBalancer(ctx, &elbv1.DeregisterInstancesFromLoadBalancerInput{LoadBalancerName: &id, Instances: instancesOf(targets)})
	return err
}

func (a classicAPI) register(ctx context.Context, id string, targets []target) error {
	_, err := a.client.RegisterInstancesWithLoadBalancer(ctx, &elbv1.RegisterInstancesWithLoadBalancerInput{LoadBalancerName: &id, Instances: instancesOf(targets)})
	return err
}

func instancesOf(targets []target) []types.Instance {
	instances := make([]types.Instance, len(targets))
	for i, t := range targets {
		instances[i].InstanceId = &t.id
	}
	return instances
}
