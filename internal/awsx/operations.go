package awsx

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
)

// operation is a method of one of the SDK's clients. Only these are kept, and never a client: since templates call methods by
// name, the linker keeps every method of a type that reflection can reach, and the unused ones cost each idle agent memory.
type operation[In, Out, Options any] = func(context.Context, *In, ...func(*Options)) (*Out, error)

// SQS has the operations on queues.
type SQS struct {
	Options                      func() sqs.Options
	GetQueueAttributes           operation[sqs.GetQueueAttributesInput, sqs.GetQueueAttributesOutput, sqs.Options]
	ReceiveMessage               operation[sqs.ReceiveMessageInput, sqs.ReceiveMessageOutput, sqs.Options]
	DeleteMessageBatch           operation[sqs.DeleteMessageBatchInput, sqs.DeleteMessageBatchOutput, sqs.Options]
	ChangeMessageVisibilityBatch operation[sqs.ChangeMessageVisibilityBatchInput, sqs.ChangeMessageVisibilityBatchOutput, sqs.Options]
}

func newSQS(c *sqs.Client) *SQS {
	return &SQS{c.Options, c.GetQueueAttributes, c.ReceiveMessage, c.DeleteMessageBatch, c.ChangeMessageVisibilityBatch}
}

// AutoScaling has the operations on groups and their instances. [Groups] does the reading.
type AutoScaling struct {
	RecordLifecycleActionHeartbeat      operation[autoscaling.RecordLifecycleActionHeartbeatInput, autoscaling.RecordLifecycleActionHeartbeatOutput, autoscaling.Options]
	CompleteLifecycleAction             operation[autoscaling.CompleteLifecycleActionInput, autoscaling.CompleteLifecycleActionOutput, autoscaling.Options]
	TerminateInstanceInAutoScalingGroup operation[autoscaling.TerminateInstanceInAutoScalingGroupInput, autoscaling.TerminateInstanceInAutoScalingGroupOutput, autoscaling.Options]

	describeGroups    operation[autoscaling.DescribeAutoScalingGroupsInput, autoscaling.DescribeAutoScalingGroupsOutput, autoscaling.Options]
	describeHooks     operation[autoscaling.DescribeLifecycleHooksInput, autoscaling.DescribeLifecycleHooksOutput, autoscaling.Options]
	describeInstances operation[autoscaling.DescribeAutoScalingInstancesInput, autoscaling.DescribeAutoScalingInstancesOutput, autoscaling.Options]
	describeTags      operation[autoscaling.DescribeTagsInput, autoscaling.DescribeTagsOutput, autoscaling.Options]
}

func newAutoScaling(c *autoscaling.Client) *AutoScaling {
	return &AutoScaling{
		c.RecordLifecycleActionHeartbeat, c.CompleteLifecycleAction, c.TerminateInstanceInAutoScalingGroup,
		c.DescribeAutoScalingGroups, c.DescribeLifecycleHooks, c.DescribeAutoScalingInstances, c.DescribeTags,
	}
}

// DescribeAutoScalingInstances is a method for the SDK's paginator.
func (a *AutoScaling) DescribeAutoScalingInstances(ctx context.Context, in *autoscaling.DescribeAutoScalingInstancesInput, options ...func(*autoscaling.Options)) (*autoscaling.DescribeAutoScalingInstancesOutput, error) {
	return a.describeInstances(ctx, in, options...)
}

// DescribeTags is a method for the SDK's paginator.
func (a *AutoScaling) DescribeTags(ctx context.Context, in *autoscaling.DescribeTagsInput, options ...func(*autoscaling.Options)) (*autoscaling.DescribeTagsOutput, error) {
	return a.describeTags(ctx, in, options...)
}

// ELB has the operations on classic load balancers.
type ELB struct {
	DescribeLoadBalancers               operation[elb.DescribeLoadBalancersInput, elb.DescribeLoadBalancersOutput, elb.Options]
	DescribeTags                        operation[elb.DescribeTagsInput, elb.DescribeTagsOutput, elb.Options]
	DescribeInstanceHealth              operation[elb.DescribeInstanceHealthInput, elb.DescribeInstanceHealthOutput, elb.Options]
	DeregisterInstancesFromLoadBalancer operation[elb.DeregisterInstancesFromLoadBalancerInput, elb.DeregisterInstancesFromLoadBalancerOutput, elb.Options]
	RegisterInstancesWithLoadBalancer   operation[elb.RegisterInstancesWithLoadBalancerInput, elb.RegisterInstancesWithLoadBalancerOutput, elb.Options]
}

func newELB(c *elb.Client) *ELB {
	return &ELB{c.DescribeLoadBalancers, c.DescribeTags, c.DescribeInstanceHealth, c.DeregisterInstancesFromLoadBalancer, c.RegisterInstancesWithLoadBalancer}
}

// ELBv2 has the operations on target groups.
type ELBv2 struct {
	DescribeTargetGroups operation[elbv2.DescribeTargetGroupsInput, elbv2.DescribeTargetGroupsOutput, elbv2.Options]
	DescribeTags         operation[elbv2.DescribeTagsInput, elbv2.DescribeTagsOutput, elbv2.Options]
	DescribeTargetHealth operation[elbv2.DescribeTargetHealthInput, elbv2.DescribeTargetHealthOutput, elbv2.Options]
	DeregisterTargets    operation[elbv2.DeregisterTargetsInput, elbv2.DeregisterTargetsOutput, elbv2.Options]
	RegisterTargets      operation[elbv2.RegisterTargetsInput, elbv2.RegisterTargetsOutput, elbv2.Options]
}

func newELBv2(c *elbv2.Client) *ELBv2 {
	return &ELBv2{c.DescribeTargetGroups, c.DescribeTags, c.DescribeTargetHealth, c.DeregisterTargets, c.RegisterTargets}
}
