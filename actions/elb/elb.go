// Package elb takes an instance out of its AWS load balancers, and puts it back if it stays.
package elb

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/arn"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/awsx"
	"github.com/lastcall-dev/lastcall/internal/deps"
)

const name = "elb.deregister"

// The types of balancer.
const (
	targetGroupType = "target-group"
	classicType     = "classic"
)

type config struct {
	Wait         bool              `json:"wait" default:"true" doc:"Wait until connections have drained. If false, the step ends once the targets are deregistered."`
	Tags         map[string]string `json:"tags" doc:"Look at the target groups and classic load balancers that have all of these tags. An empty value matches any."`
	ARNs         []string          `json:"arns" doc:"Look at these target groups, and at those of these application or network load balancers."`
	ClassicNames []string          `json:"classicNames" doc:"Look at these classic load balancers."`
	Types        []string          `json:"types" enum:"target-group,classic" default:"[\"target-group\",\"classic\"]" doc:"The types to look at. One that is left out needs no IAM permissions."`
	PodIPs       bool              `json:"podIPs" doc:"Also deregister the addresses of the node's pods from target groups of type ip. It needs tags or arns, since another VPC may use the same addresses."`
	RefreshRate  float64           `json:"refreshRate" default:"1" doc:"How many calls a second each controller replica spends on keeping its index of target groups fresh. AWS allows an account 10 in each region. Zero turns the index off."`
}

type outputs struct {
	Balancers int  `json:"balancers" doc:"How many target groups and classic load balancers had the node."`
	Targets   int  `json:"targets" doc:"How many registrations were removed, counting each port."`
	Drained   bool `json:"drained" doc:"Whether all connections were seen to have drained."`
}

// Deregister defines elb.deregister.
func Deregister(d *deps.Deps) *engine.Action {
	indexes := &regionIndexes{deps: d, byRegion: map[string][]*index{}}
	return engine.Define(engine.Definition[config, outputs]{
		Name:    name,
		Summary: "Takes the instance out of AWS target groups and classic load balancers.",
		Doc: "It first labels the Node `node.kubernetes.io/exclude-from-external-load-balancers`, so that no controller registers it again. " +
			"It then deregisters the instance on every port and waits for its connections to drain, but stops waiting when a later drain has to start. " +
			"Without `tags`, `arns` or `classicNames` it looks at everything in the region. Undo registers the instance again.",
		Traits: engine.Waits,
		Permissions: []engine.Permission{
			{API: "Kubernetes", Resource: "pods", Verbs: []string{"list"}, If: "podIPs"},
			awsx.Allow("", "elasticloadbalancing:DescribeTargetGroups", "elasticloadbalancing:DescribeTargetHealth", "elasticloadbalancing:DescribeLoadBalancers", "elasticloadbalancing:DescribeInstanceHealth"),
			awsx.Allow(awsx.LoadBalancer, "elasticloadbalancing:DeregisterTargets", "elasticloadbalancing:DeregisterInstancesFromLoadBalancer"),
			{API: "AWS", Resource: awsx.LoadBalancer, Verbs: []string{"elasticloadbalancing:RegisterTargets", "elasticloadbalancing:RegisterInstancesWithLoadBalancer"}, Why: "For undo."},
			{API: "AWS", Verbs: []string{"elasticloadbalancing:DescribeTags"}, If: "tags"},
			{API: "AWS", Verbs: []string{"autoscaling:DescribeAutoScalingInstances", "autoscaling:DescribeAutoScalingGroups"}, Why: "To warn of a group that would replace the instance."},
			{API: "AWS", Why: "AWS calls these to register a target.", Verbs: []string{
				"ec2:DescribeAccountAttributes", "ec2:DescribeClassicLinkInstances", "ec2:DescribeInstances", "ec2:DescribeInternetGateways",
				"ec2:DescribeSecurityGroups", "ec2:DescribeSubnets", "ec2:DescribeVpcClassicLink", "ec2:DescribeVpcs",
			}},
		},
		Validate: validate,
		Fit:      fit,
		Run: func(ctx context.Context, call *engine.Call, c config) (outputs, error) {
			if !onAWS(call) {
				call.Progress("the node is not on AWS")
				return outputs{}, nil
			}
			j, err := newJob(ctx, d, indexes, call, c)
			if err != nil {
				return outputs{}, err
			}
			return j.run(ctx)
		},
		Undo: func(ctx context.Context, call *engine.Call, c config) error {
			if !onAWS(call) {
				return nil
			}
			j, err := newJob(ctx, d, indexes, call, c)
			if err != nil {
				return err
			}
			return j.undo(ctx)
		},
		Plan: func(ctx context.Context, call *engine.Call, c config) (engine.Plan, error) {
			if !onAWS(call) {
				return engine.Plan{Summary: "do nothing: the node is not on AWS"}, nil
			}
			j, err := newJob(ctx, d, indexes, call, c)
			if err != nil {
				return engine.Plan{}, err
			}
			return j.plan(ctx)
		},
		Warm: func(ctx context.Context, c config) { warm(ctx, d, indexes, c) },
	})
}

func onAWS(call *engine.Call) bool {
	return call.Event.Provider == awsx.Provider && call.Event.InstanceID != ""
}

func validate(c config) error {
	var faults []error
	for i, text := range c.ARNs {
		parsed, err := arn.Parse(text)
		kind, rest, _ := strings.Cut(parsed.Resource, "/")
		if err != nil || parsed.Service != "elasticloadbalancing" || kind != "targetgroup" && kind != "loadbalancer" || !strings.Contains(rest, "/") {
			faults = append(faults, engine.Invalid("arns."+strconv.Itoa(i), "%q is not the ARN of a target group or of an application or network load balancer; a classic one goes in classicNames", text))
		}
	}
	groups, classic := slices.Contains(c.Types, targetGroupType), slices.Contains(c.Types, classicType)
	switch {
	case !groups && !classic:
		faults = append(faults, engine.Invalid("types", "is empty"))
	case !groups && (len(c.ARNs) > 0 || c.PodIPs):
		faults = append(faults, engine.Invalid("types", "must include %s for arns and podIPs to take effect", targetGroupType))
	case !classic && len(c.ClassicNames) > 0:
		faults = append(faults, engine.Invalid("types", "must include %s for classicNames to take effect", classicType))
	}
	if c.PodIPs && len(c.Tags) == 0 && len(c.ARNs) == 0 {
		faults = append(faults, engine.Invalid("podIPs", "needs tags or arns: a target group of another VPC may hold the same addresses"))
	}
	if c.RefreshRate < 0 || c.RefreshRate > 5 {
		faults = append(faults, engine.Invalid("refreshRate", "must be from 0 to 5 calls a second, which is half of the account's quota"))
	}
	return errors.Join(faults...)
}

func fit(c config, at engine.Placement) error {
	if err := awsx.Fit(name, at); err != nil || at.Role != engine.Agent || c.scoped() || !slices.Contains(c.Types, targetGroupType) {
		return err
	}
	return &engine.FieldError{Warning: true, Message: "an agent keeps no index, so each leaving node will read every target group in the region, " +
		"about 8 a second: set tags or arns, or use the controller"}
}

func (c config) scoped() bool { return len(c.Tags)+len(c.ARNs)+len(c.ClassicNames) > 0 }

// looksAt reports whether anything of a type can be in scope.
func (c config) looksAt(kind string) bool {
	named := c.ARNs
	if kind == classicType {
		named = c.ClassicNames
	}
	return slices.Contains(c.Types, kind) && (!c.scoped() || len(c.Tags) > 0 || len(named) > 0)
}

func (c config) names(b balancer) bool {
	return !c.scoped() || slices.Contains(c.ARNs, b.id) || slices.Contains(c.ClassicNames, b.id) ||
		slices.ContainsFunc(b.behind, func(arn string) bool { return slices.Contains(c.ARNs, arn) })
}

func (c config) matches(tags map[string]string) bool {
	for key, want := range c.Tags {
		if value, ok := tags[key]; !ok || want != "" && value != want {
			return false
		}
	}
	return len(c.Tags) > 0
}
