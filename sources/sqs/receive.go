package sqs

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/awsx"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

const (
	// batchSize is the most that SQS takes or gives in one call.
	batchSize = 10
	// extraReceivers join the standing one while there is a backlog.
	extraReceivers = 15
	// The waits of a poll, in seconds. A short one lets an extra receiver leave, and readiness show early.
	longPoll, shortPoll = 20, 1
)

// consumer is the source during one term as leader.
type consumer struct {
	*source
	region  *awsx.Region
	sink    engine.Sink
	queue   *queue
	extras  chan struct{}
	workers sync.WaitGroup

	// absent has the instances that a live read showed to have no Node.
	absent awsx.Memo[string, struct{}]
	// back has the last time at which each instance was reported running.
	back awsx.Memo[string, time.Time]
	// junkSeen has the ids of unreadable messages, so that each is reported once.
	junkSeen    awsx.Memo[string, struct{}]
	deadLetters awsx.Memo[struct{}, bool]

	mu sync.Mutex
	// receipts has the newest receipt handle of each message in hand. An older one would delete nothing.
	receipts map[string]string
	nextList time.Time
}

// message is a received message, without its body.
type message struct {
	id       string
	sent     time.Time
	receives int
}

func newConsumer(s *source, region *awsx.Region, sink engine.Sink) *consumer {
	return &consumer{
		source: s, region: region, sink: sink, queue: newQueue(region.SQS, s.QueueURL),
		extras: make(chan struct{}, extraReceivers), receipts: map[string]string{},
	}
}

func (c *consumer) run(ctx context.Context) {
	defer c.workers.Wait()
	for failures, wait := 0, int32(shortPoll); ctx.Err() == nil; {
		_, err := c.receive(ctx, wait)
		if ctx.Err() != nil {
			return
		}
		c.deps.Health.Set(part, err)
		if err == nil {
			failures, wait = 0, longPoll
			continue
		}
		failures, wait = failures+1, shortPoll
		timeutil.Sleep(ctx, timeutil.Backoff(failures, awsx.LongestBackoff))
	}
}

func (c *consumer) receive(ctx context.Context, wait int32) (int, error) {
	out, err := c.region.SQS.ReceiveMessage(ctx, &awssqs.ReceiveMessageInput{
		QueueUrl: &c.QueueURL, MaxNumberOfMessages: batchSize, WaitTimeSeconds: wait, VisibilityTimeout: int32(hideFor / time.Second),
		MessageSystemAttributeNames: []types.MessageSystemAttributeName{
			types.MessageSystemAttributeNameSentTimestamp, types.MessageSystemAttributeNameApproximateReceiveCount,
		},
	})
	if err != nil {
		return 0, c.queueError("receiving from", err)
	}
	// SQS gives short batches even from a backlog, so any message is a reason to look for more.
	if len(out.Messages) > 0 {
		c.addReceiver(ctx)
	}
	for _, received := range out.Messages {
		if m := readMessage(received); c.take(m.id, aws.ToString(received.ReceiptHandle)) {
			c.handle(ctx, m, aws.ToString(received.Body))
		}
	}
	return len(out.Messages), nil
}

func (c *consumer) addReceiver(ctx context.Context) {
	select {
	case c.extras <- struct{}{}:
		c.workers.Go(func() {
			defer func() { <-c.extras }()
			for {
				// The standing receiver reports errors.
				if count, _ := c.receive(ctx, shortPoll); count == 0 {
					return
				}
			}
		})
	default:
	}
}

func readMessage(received types.Message) message {
	m := message{id: aws.ToString(received.MessageId), sent: time.Now().UTC(), receives: 1}
	if millis, err := strconv.ParseInt(received.Attributes["SentTimestamp"], 10, 64); err == nil {
		m.sent = time.UnixMilli(millis).UTC()
	}
	if count, err := strconv.Atoi(received.Attributes["ApproximateReceiveCount"]); err == nil {
		m.receives = count
	}
	return m
}

// take notes a delivery, and reports false if the message is already in hand.
func (c *consumer) take(id, receipt string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, inHand := c.receipts[id]
	c.receipts[id] = receipt
	return !inHand
}

func (c *consumer) receipt(id string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.receipts[id]
}

// drop returns the message's last receipt. A later delivery is handled afresh.
func (c *consumer) drop(id string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	receipt := c.receipts[id]
	delete(c.receipts, id)
	return receipt
}
