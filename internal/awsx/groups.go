package awsx

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/lastcall-dev/lastcall/internal/gate"
)

const (
	// freshFor is how long an answer is used without asking again.
	freshFor = time.Minute
	// usableFor is how long it stands in when asking again fails.
	usableFor = time.Hour
)

// Member is an instance's place in its group. It is zero for an instance in none.
type Member struct {
	Group string
	// State is the lifecycle state, such as InService or Terminating:Wait.
	State string
}

// Groups answers questions about Auto Scaling groups, with few calls however
// many ask. What it returns is shared: do not write to it.
type Groups struct {
	client  *AutoScaling
	members gate.Batcher[struct{}, string, map[string]Member]
	groupOf Memo[string, string]
	tags    perGroup[map[string]string]
	hooks   perGroup[[]Hook]
	checks  perGroup[bool]
}

func newGroups(client *AutoScaling) *Groups {
	g := &Groups{client: client}
	g.members.Size, g.members.Call = 50, g.readMembers
	g.tags.readWith(g.readTags)
	g.hooks.readWith(g.readHooks)
	g.checks.readWith(g.readChecks)
	return g
}

// Member reads an instance's group and state as they are now.
func (g *Groups) Member(ctx context.Context, instance string) (Member, error) {
	members, err := g.members.Do(ctx, struct{}{}, instance)
	if err != nil {
		return Member{}, fmt.Errorf("looking up the Auto Scaling group of %s: %w", instance, err)
	}
	return members[instance], nil
}

// Of returns the name of an instance's group, or "" if it is in none.
func (g *Groups) Of(ctx context.Context, instance string) (string, error) {
	if group, ok := g.groupOf.Get(instance, freshFor); ok {
		return group, nil
	}
	member, err := g.Member(ctx, instance)
	return member.Group, err
}

// HasTag reports whether a group has a tag, given as KEY or KEY=VALUE.
func (g *Groups) HasTag(ctx context.Context, group, tag string) (bool, error) {
	tags, err := g.tags.get(ctx, group)
	if err != nil {
		return false, fmt.Errorf("reading the tags of Auto Scaling group %s: %w", group, err)
	}
	key, want, exact := strings.Cut(tag, "=")
	value, ok := tags[key]
	return ok && (!exact || value == want), nil
}

// Hooks returns a group's lifecycle hooks. A group that does not exist has none.
func (g *Groups) Hooks(ctx context.Context, group string) ([]Hook, error) {
	hooks, err := g.hooks.get(ctx, group)
	if err != nil {
		return nil, fmt.Errorf("reading the lifecycle hooks of Auto Scaling group %s: %w", group, err)
	}
	return hooks, nil
}

// ChecksLoadBalancers reports whether a group replaces the instances that its load balancers do not call healthy.
func (g *Groups) ChecksLoadBalancers(ctx context.Context, group string) (bool, error) {
	return g.checks.get(ctx, group)
}

func (g *Groups) readChecks(ctx context.Context, group string) (bool, error) {
	out, err := g.client.describeGroups(ctx, &autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{group}})
	if err != nil {
		return false, err
	}
	return len(out.AutoScalingGroups) > 0 && strings.Contains(aws.ToString(out.AutoScalingGroups[0].HealthCheckType), "ELB"), nil
}

func (g *Groups) readMembers(ctx context.Context, _ struct{}, instances []string) (map[string]Member, error) {
	members := map[string]Member{}
	pages := autoscaling.NewDescribeAutoScalingInstancesPaginator(g.client, &autoscaling.DescribeAutoScalingInstancesInput{InstanceIds: instances})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, in := range page.AutoScalingInstances {
			members[aws.ToString(in.InstanceId)] = Member{aws.ToString(in.AutoScalingGroupName), aws.ToString(in.LifecycleState)}
		}
	}
	for _, instance := range instances {
		g.groupOf.Put(instance, members[instance].Group)
	}
	return members, nil
}

func (g *Groups) readTags(ctx context.Context, group string) (map[string]string, error) {
	tags := map[string]string{}
	pages := autoscaling.NewDescribeTagsPaginator(g.client, &autoscaling.DescribeTagsInput{
		Filters: []types.Filter{{Name: new("auto-scaling-group"), Values: []string{group}}},
	})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, tag := range page.Tags {
			if aws.ToString(tag.ResourceId) == group {
				tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
			}
		}
	}
	return tags, nil
}

func (g *Groups) readHooks(ctx context.Context, group string) ([]Hook, error) {
	out, err := g.client.describeHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: &group})
	if Code(err) == "ValidationError" && strings.Contains(err.Error(), "not found") {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	hooks := make([]Hook, len(out.LifecycleHooks))
	for i, described := range out.LifecycleHooks {
		hook := Hook{
			Name: aws.ToString(described.LifecycleHookName), Transition: aws.ToString(described.LifecycleTransition),
			DefaultResult:    aws.ToString(described.DefaultResult),
			HeartbeatTimeout: time.Duration(aws.ToInt32(described.HeartbeatTimeout)) * time.Second,
			GlobalTimeout:    time.Duration(aws.ToInt32(described.GlobalTimeout)) * time.Second,
		}
		if hook.HeartbeatTimeout <= 0 {
			hook.HeartbeatTimeout = time.Hour
		}
		if hook.GlobalTimeout <= 0 {
			hook.GlobalTimeout = min(100*hook.HeartbeatTimeout, 48*time.Hour)
		}
		hooks[i] = hook
	}
	return hooks, nil
}

// perGroup caches one kind of fact about each group.
type perGroup[V any] struct {
	known Memo[string, V]
	reads gate.Batcher[string, struct{}, V]
}

func (p *perGroup[V]) readWith(read func(context.Context, string) (V, error)) {
	p.reads.Call = func(ctx context.Context, group string, _ []struct{}) (V, error) {
		if value, ok := p.known.Get(group, freshFor); ok {
			return value, nil
		}
		value, err := read(ctx, group)
		if err == nil {
			p.known.Put(group, value)
		} else if stale, ok := p.known.Get(group, usableFor); ok {
			return stale, nil
		}
		return value, err
	}
}

func (p *perGroup[V]) get(ctx context.Context, group string) (V, error) {
	if value, ok := p.known.Get(group, freshFor); ok {
		return value, nil
	}
	return p.reads.Do(ctx, group)
}
