package sqs

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/lastcall-dev/lastcall/internal/awsx"
	"github.com/lastcall-dev/lastcall/internal/gate"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// queue deletes and hides messages, in batches when many are due at once.
type queue struct {
	client  *awsx.SQS
	url     string
	deletes gate.Batcher[struct{}, string, failures]
	hides   gate.Batcher[struct{}, hiding, failures]
}

type hiding struct {
	receipt string
	seconds int32
}

// failures has, by receipt, the entries that failed within a successful batch.
type failures map[string]error

func newQueue(client *awsx.SQS, url string) *queue {
	q := &queue{client: client, url: url}
	q.deletes.Size, q.deletes.Call = batchSize, q.deleteBatch
	q.hides.Size, q.hides.Call = batchSize, q.hideBatch
	return q
}

func (q *queue) delete(ctx context.Context, receipt string) error {
	const attempts = 4
	for attempt := 1; ; attempt++ {
		failed, err := q.deletes.Do(ctx, struct{}{}, receipt)
		if err != nil {
			return err
		}
		// The SDK retries whole calls, but not their entries.
		if failed[receipt] == nil || attempt == attempts || !timeutil.Sleep(ctx, timeutil.Backoff(attempt, awsx.LongestBackoff)) {
			return failed[receipt]
		}
	}
}

// hide makes a message reappear after d.
func (q *queue) hide(ctx context.Context, receipt string, d time.Duration) error {
	failed, err := q.hides.Do(ctx, struct{}{}, hiding{receipt, int32(d / time.Second)})
	if err != nil {
		return err
	}
	return failed[receipt]
}

func (q *queue) deleteBatch(ctx context.Context, _ struct{}, receipts []string) (failures, error) {
	in := &awssqs.DeleteMessageBatchInput{QueueUrl: &q.url}
	for i, receipt := range receipts {
		in.Entries = append(in.Entries, types.DeleteMessageBatchRequestEntry{Id: new(strconv.Itoa(i)), ReceiptHandle: &receipt})
	}
	out, err := q.client.DeleteMessageBatch(ctx, in)
	if err != nil {
		return nil, err
	}
	return failuresOf(receipts, out.Failed), nil
}

func (q *queue) hideBatch(ctx context.Context, _ struct{}, hidings []hiding) (failures, error) {
	in := &awssqs.ChangeMessageVisibilityBatchInput{QueueUrl: &q.url}
	var receipts []string
	for i, h := range hidings {
		receipts = append(receipts, h.receipt)
		in.Entries = append(in.Entries, types.ChangeMessageVisibilityBatchRequestEntry{
			Id: new(strconv.Itoa(i)), ReceiptHandle: &h.receipt, VisibilityTimeout: h.seconds,
		})
	}
	out, err := q.client.ChangeMessageVisibilityBatch(ctx, in)
	if err != nil {
		return nil, err
	}
	return failuresOf(receipts, out.Failed), nil
}

func failuresOf(receipts []string, entries []types.BatchResultErrorEntry) failures {
	failed := failures{}
	for _, entry := range entries {
		if i, err := strconv.Atoi(aws.ToString(entry.Id)); err == nil && i >= 0 && i < len(receipts) {
			failed[receipts[i]] = fmt.Errorf("%s: %s", aws.ToString(entry.Code), aws.ToString(entry.Message))
		}
	}
	return failed
}
