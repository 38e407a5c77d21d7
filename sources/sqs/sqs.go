// Package sqs turns the messages that EC2, Auto Scaling and AWS Health send to a queue into events.
package sqs

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/awsx"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

const (
	name = "sqs"
	part = "source/" + name
)

type config struct {
	QueueURL     string        `json:"queueURL" required:"true" doc:"The URL of the queue."`
	GroupTag     string        `json:"groupTag" doc:"A tag, as KEY or KEY=VALUE, that marks this cluster's Auto Scaling groups. An instance that has no Node is handled only if its group has the tag."`
	HookNames    []string      `json:"hookNames" doc:"The lifecycle hooks that are lastcall's to heartbeat and complete. If unset, that is a group's only hook for the transition."`
	NodeSelector string        `json:"nodeSelector" format:"selector" doc:"A label selector for the Nodes to handle. Messages about other Nodes count as another cluster's."`
	Shared       bool          `json:"shared" doc:"Others read this queue too, so messages that are not ours are put back instead of deleted."`
	ReleaseFor   time.Duration `json:"releaseFor" default:"10m" doc:"On a shared queue, the age at which a message that nobody has taken is deleted."`
}

// New defines the source.
func New(d *deps.Deps) *engine.SourceType {
	return engine.DefineSource(engine.SourceDefinition[config]{
		Name:    name,
		Summary: "Reads EC2, Auto Scaling and AWS Health notices for the whole cluster from an SQS queue.",
		Doc: "Messages may come from EventBridge, straight from a lifecycle hook, or through SNS. " +
			"A message is deleted only once its event is recorded on the Node, or its run has finished.\n\n" +
			"A message for another cluster's instance or hook is deleted, unless `shared` is set. One that cannot be understood, or is over 512 KiB, is left to the" +
			" dead-letter policy, or deleted at its third delivery if there is none. One that comes so late that the Node has outlived it is dropped as stale.\n\n" +
			"The event's attributes are:\n\n" +
			"- for a spot notice, `instance-action`, and for a capacity reservation also `instance-termination-time`;\n" +
			"- for a Capacity Block, `capacity-reservation-id` and `end-date`;\n" +
			"- for a change of state, `state`;\n" +
			"- for a hook, `AutoScalingGroupName`, `LifecycleHookName`, `LifecycleActionToken` and `LifecycleTransition`, and `Origin`, `Destination` and `Action` " +
			"if they were sent;\n" +
			"- for AWS Health, `eventTypeCode` and `statusCode`.\n\n" +
			"A return to a warm pool is a `lifecycle-terminate` with the effect `stop`, and the replacement of a root volume is one with the effect `reboot`.",
		Role: engine.Controller, Provider: awsx.Provider, Sample: sample,
		Events: []engine.EventType{
			engine.SpotInterruption, engine.RebalanceRecommendation, engine.ScheduledMaintenance,
			engine.LifecycleTerminate, engine.LifecycleLaunch, engine.InstanceStateChange,
		},
		Permissions: []engine.Permission{
			awsx.Allow(awsx.Queue, "sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:ChangeMessageVisibility", "sqs:GetQueueAttributes"),
			{API: "AWS", Verbs: []string{"autoscaling:DescribeAutoScalingInstances", "autoscaling:DescribeLifecycleHooks"}, Why: "To check a hook's message, and to find the group for `concurrency`."},
			{API: "AWS", Verbs: []string{"autoscaling:DescribeTags"}, If: "groupTag"},
			{API: "AWS", Verbs: []string{"ec2:DescribeInstances"}, Why: "To find the instances of a Capacity Block that is ending."},
		},
		Validate: validate,
		Open: func(c config) (engine.Source, error) {
			selector, err := labels.Parse(c.NodeSelector)
			if err != nil {
				return nil, fmt.Errorf("reading nodeSelector: %w", err)
			}
			d.AWS.SetQueue(c.QueueURL, c.HookNames)
			return &source{config: c, deps: d, selector: selector}, nil
		},
	})
}

func sample(_ config, event *engine.Event, _ engine.Node) {
	awsx.Sample(event)
	switch a := event.Attributes; event.Type {
	case engine.SpotInterruption:
		a["instance-action"] = string(event.Effect)
	case engine.ScheduledMaintenance:
		if a["statusCode"], a["eventTypeCode"] = "upcoming", "AWS_EC2_INSTANCE_STOP_SCHEDULED"; event.Effect == engine.EffectReboot {
			a["eventTypeCode"] = "AWS_EC2_SYSTEM_REBOOT_MAINTENANCE_SCHEDULED"
		}
	case engine.LifecycleTerminate:
		a["LifecycleTransition"] = awsx.Terminating
	case engine.LifecycleLaunch:
		a["LifecycleTransition"] = awsx.Launching
	case engine.InstanceStateChange:
		if a["state"] = "shutting-down"; event.Effect == engine.EffectStop {
			a["state"] = "stopping"
		}
	}
}

func validate(c config) error {
	var faults []error
	parsed, err := url.Parse(c.QueueURL)
	if err != nil || parsed.Scheme != "https" && parsed.Scheme != "http" || parsed.Host == "" || strings.Trim(parsed.Path, "/") == "" {
		faults = append(faults, engine.Invalid("queueURL", "%q is not a queue's URL, such as https://sqs.eu-west-1.amazonaws.com/123456789012/lastcall", c.QueueURL))
	}
	if strings.HasSuffix(c.QueueURL, ".fifo") {
		faults = append(faults, &engine.FieldError{Path: "queueURL", Warning: true,
			Message: "is a FIFO queue, in which a message in hand, such as a launch's until its Node joins, holds up the spot notices behind it: use a standard queue"})
	}
	if strings.HasPrefix(c.GroupTag, "=") {
		faults = append(faults, engine.Invalid("groupTag", "has no key: write KEY or KEY=VALUE"))
	}
	if _, err := labels.Parse(c.NodeSelector); err != nil {
		faults = append(faults, engine.Invalid("nodeSelector", "is not a label selector: %v", err))
	}
	if c.ReleaseFor <= 0 {
		faults = append(faults, engine.Invalid("releaseFor", "must be longer than zero"))
	}
	return errors.Join(append(faults, awsx.ValidateHookNames(c.HookNames))...)
}

type source struct {
	config
	deps     *deps.Deps
	selector labels.Selector
}

// Run receives until ctx ends.
func (s *source) Run(ctx context.Context, sink engine.Sink) {
	defer s.deps.Health.Clear(part)
	for failures := 1; ; failures++ {
		region, err := s.deps.AWS.OfQueue(ctx, s.QueueURL)
		if err == nil {
			newConsumer(s, region, sink).run(ctx)
			return
		}
		s.deps.Health.Set(part, err)
		if !timeutil.Sleep(ctx, timeutil.Backoff(failures, awsx.LongestBackoff)) {
			return
		}
	}
}

// Check does not receive, since that would hide a message and spend one of its deliveries.
func (s *source) Check(ctx context.Context) error {
	region, err := s.deps.AWS.OfQueue(ctx, s.QueueURL)
	if err != nil {
		return err
	}
	_, err = s.hasDeadLetters(ctx, region)
	if s.GroupTag == "" {
		return err
	}
	// These names match nothing: the calls only try the permissions.
	_, memberErr := region.Groups.Member(ctx, "i-00000000000000000")
	_, tagErr := region.Groups.HasTag(ctx, "lastcall-check", s.GroupTag)
	return errors.Join(err, memberErr, tagErr)
}

func (s *source) hasDeadLetters(ctx context.Context, region *awsx.Region) (bool, error) {
	out, err := region.SQS.GetQueueAttributes(ctx, &awssqs.GetQueueAttributesInput{
		QueueUrl: &s.QueueURL, AttributeNames: []types.QueueAttributeName{types.QueueAttributeNameRedrivePolicy},
	})
	if err != nil {
		return false, s.queueError("reading the attributes of", err)
	}
	return out.Attributes[string(types.QueueAttributeNameRedrivePolicy)] != "", nil
}

func (s *source) queueError(doing string, err error) error {
	if code := awsx.Code(err); code == "QueueDoesNotExist" || code == "AWS.SimpleQueueService.NonExistentQueue" {
		return fmt.Errorf("queue %s does not exist, or is hidden from this IAM role: check queueURL", s.QueueURL)
	}
	return fmt.Errorf("%s queue %s: %w", doing, s.QueueURL, err)
}
