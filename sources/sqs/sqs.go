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
	"github.com/lastcall-dev/lastcall/internal/clock"
	"github.com/lastcall-dev/lastcall/internal/deps"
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
			"A message is deleted only once its event is recorded on the Node, or its run has finished.",
		Role: engine.Controller,
		Events: []engine.EventType{
			engine.SpotInterruption, engine.RebalanceRecommendation, engine.ScheduledMaintenance,
			engine.LifecycleTerminate, engine.LifecycleLaunch, engine.InstanceStateChange,
		},
		Validate: validate,
		Open: func(c config) (engine.Source, error) {
			selector, err := labels.Parse(c.NodeSelector)
			if err != nil {
				return nil, fmt.Errorf("reading nodeSelector: %w", err)
			}
			awsx.For(d).SetQueue(c.QueueURL, c.HookNames)
			return &source{config: c, deps: d, selector: selector}, nil
		},
	})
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
		region, err := awsx.For(s.deps).OfQueue(ctx, s.QueueURL)
		if err == nil {
			newConsumer(s, region, sink).run(ctx)
			return
		}
		s.deps.Health.Set(part, err)
		if !clock.Sleep(ctx, awsx.Backoff(failures)) {
			return
		}
	}
}

// Check does not receive, since that would hide a message and spend one of its deliveries.
func (s *source) Check(ctx context.Context) error {
	region, err := awsx.For(s.deps).OfQueue(ctx, s.QueueURL)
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
