package aws_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	standin "github.com/lastcall-dev/lastcall/test/standin/aws"
)

// These are the traps that other tests count on the stand-in to set.

func TestStaleReceiptDeletesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := standin.New()
		queue, client := cloud.AddQueue("q", standin.QueueOptions{}), sqs.NewFromConfig(cloud.Config())
		queue.Send("hello")
		var receipts []*string
		for len(receipts) < 2 {
			out, err := client.ReceiveMessage(t.Context(), &sqs.ReceiveMessageInput{QueueUrl: &queue.URL, WaitTimeSeconds: 20})
			if err != nil {
				t.Fatal(err)
			}
			for _, m := range out.Messages {
				receipts = append(receipts, m.ReceiptHandle)
			}
		}
		for i, left := range []int{1, 0} {
			if _, err := client.DeleteMessage(t.Context(), &sqs.DeleteMessageInput{QueueUrl: &queue.URL, ReceiptHandle: receipts[i]}); err != nil || queue.Len() != left {
				t.Errorf("receipt %d: error %v, %d left", i, err, queue.Len())
			}
		}
	})
}

func TestHookThatTimesOutSkipsTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := standin.New()
		queue, gone := cloud.AddQueue("q", standin.QueueOptions{}), make(chan string)
		cloud.AddGroup(standin.Group{Name: "g", Instances: []string{"i-a"}, Hooks: []standin.Hook{
			{Name: "short", Timeout: time.Minute, Queue: queue}, {Name: "long", Queue: queue, Direct: true},
		}})
		cloud.OnGone(func(instance string) { gone <- instance })
		_, err := autoscaling.NewFromConfig(cloud.Config()).TerminateInstanceInAutoScalingGroup(t.Context(),
			&autoscaling.TerminateInstanceInAutoScalingGroupInput{InstanceId: new("i-a"), ShouldDecrementDesiredCapacity: new(false)})
		if err != nil {
			t.Fatal(err)
		}
		actions := cloud.Actions(<-gone)
		if !actions[0].TimedOut || !actions[1].Skipped || time.Since(actions[0].Started) != time.Minute || queue.Len() != 2 {
			t.Errorf("%+v, with %d messages", actions, queue.Len())
		}
	})
}

func TestLoadBalancingIsThrottledAfterItsBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := standin.New()
		cloud.SetLatency(0)
		client := elbv2.NewFromConfig(cloud.Config(), func(o *elbv2.Options) { o.RetryMaxAttempts = 1 })
		var allowed []int
		for range 2 {
			n := 0
			for ; n < 100; n++ {
				if _, err := client.DescribeTargetGroups(t.Context(), nil); err != nil {
					break
				}
			}
			allowed = append(allowed, n)
			time.Sleep(time.Second)
		}
		if !slices.Equal(allowed, []int{40, 10}) {
			t.Errorf("allowed %v", allowed)
		}
	})
}
