package aws

import (
	"cmp"
	"context"
	"crypto/md5"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
)

const receiptPrefix = "receipt-"

type sqsRequest struct {
	QueueURL                                    string `json:"QueueUrl"`
	MessageBody                                 string
	MaxNumberOfMessages, WaitTimeSeconds        int
	AttributeNames, MessageSystemAttributeNames []string
	Entries                                     []sqsEntry
	sqsEntry
}

type sqsEntry struct {
	ID                string `json:"Id"`
	ReceiptHandle     string
	VisibilityTimeout *int
}

type sqsMessage struct {
	ID                             string `json:"MessageId"`
	ReceiptHandle, Body, MD5OfBody string
	Attributes                     map[string]string `json:",omitempty"`
}

type sqsEntryResult struct {
	ID            string `json:"Id"`
	Code, Message string `json:",omitempty"`
}

func (c *Cloud) serveSQS(ctx context.Context, action string, body []byte) (any, *refusal) {
	var in sqsRequest
	if err := json.Unmarshal(body, &in); err != nil {
		return nil, refuse("InvalidParameterValue", "%v", err)
	}
	var q *Queue
	c.locked(func() { q = c.queues[path.Base(in.QueueURL)] })
	if q == nil {
		return nil, refuse("QueueDoesNotExist", "The specified queue does not exist.")
	}
	if action == "ReceiveMessage" {
		return q.receive(ctx, in)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch action {
	case "SendMessage":
		return map[string]string{"MessageId": q.send(in.MessageBody), "MD5OfMessageBody": checksum(in.MessageBody)}, nil
	case "GetQueueAttributes":
		attributes := map[string]string{}
		if q.options.MaxReceives > 0 {
			attributes["RedrivePolicy"] = fmt.Sprintf(`{"deadLetterTargetArn":"arn:aws:sqs:%s:%s:dead","maxReceiveCount":%d}`, Region, Account, q.options.MaxReceives)
		}
		return struct{ Attributes map[string]string }{attributes}, nil
	case "DeleteMessage":
		return struct{}{}, q.delete(in.sqsEntry)
	case "ChangeMessageVisibility":
		return struct{}{}, q.changeVisibility(in.sqsEntry)
	case "DeleteMessageBatch":
		return q.batch(in.Entries, q.delete)
	case "ChangeMessageVisibilityBatch":
		return q.batch(in.Entries, q.changeVisibility)
	}
	return nil, refuse("InvalidAction", "unknown action %s", action)
}

func checksum(body string) string { return fmt.Sprintf("%x", md5.Sum([]byte(body))) }

func (q *Queue) receive(ctx context.Context, in sqsRequest) (any, *refusal) {
	if in.MaxNumberOfMessages > 10 || in.WaitTimeSeconds > 20 {
		return nil, refuse("InvalidParameterValue", "at most 10 messages and 20 seconds")
	}
	hide := q.options.Visibility
	if in.VisibilityTimeout != nil {
		hide = time.Duration(*in.VisibilityTimeout) * time.Second
	}
	var taken []queued
	for limit := time.Now().Add(time.Duration(in.WaitTimeSeconds) * time.Second); ctx.Err() == nil; {
		var next time.Time
		var changed chan struct{}
		q.cloud.locked(func() {
			taken, next = q.take(cmp.Or(in.MaxNumberOfMessages, 1), hide, limit)
			changed = q.changed
		})
		if len(taken) > 0 || !time.Now().Before(limit) {
			break
		}
		select {
		case <-changed:
		case <-time.After(time.Until(next)):
		case <-ctx.Done():
		}
	}
	var out struct {
		Messages []sqsMessage `json:",omitempty"`
	}
	asked := slices.Concat(in.AttributeNames, in.MessageSystemAttributeNames)
	for _, m := range taken {
		attributes := map[string]string{}
		for name, value := range map[string]int64{"SentTimestamp": m.Sent.UnixMilli(), "ApproximateReceiveCount": int64(m.Receives)} {
			if slices.Contains(asked, name) || slices.Contains(asked, "All") {
				attributes[name] = strconv.FormatInt(value, 10)
			}
		}
		out.Messages = append(out.Messages, sqsMessage{m.ID, m.receipt, m.Body, checksum(m.Body), attributes})
	}
	return out, nil
}

func (q *Queue) batch(entries []sqsEntry, apply func(sqsEntry) *refusal) (any, *refusal) {
	if len(entries) == 0 {
		return nil, refuse("EmptyBatchRequest", "The batch has no entries.")
	}
	if len(entries) > 10 {
		return nil, refuse("TooManyEntriesInBatchRequest", "The batch has %d entries.", len(entries))
	}
	var out struct{ Successful, Failed []sqsEntryResult }
	for _, entry := range entries {
		refused := refuse("InternalError", "injected fault")
		if q.failEntries > 0 {
			q.failEntries--
		} else {
			refused = apply(entry)
		}
		if refused != nil {
			out.Failed = append(out.Failed, sqsEntryResult{entry.ID, refused.Code, refused.Message})
		} else {
			out.Successful = append(out.Successful, sqsEntryResult{ID: entry.ID})
		}
	}
	return out, nil
}

// delete succeeds with a stale receipt, and deletes nothing.
func (q *Queue) delete(entry sqsEntry) *refusal {
	if !strings.HasPrefix(entry.ReceiptHandle, receiptPrefix) {
		return refuse("ReceiptHandleIsInvalid", "The receipt handle is not valid.")
	}
	q.messages = slices.DeleteFunc(q.messages, func(m *queued) bool { return m.receipt == entry.ReceiptHandle })
	return nil
}

func (q *Queue) changeVisibility(entry sqsEntry) *refusal {
	if entry.VisibilityTimeout == nil {
		return refuse("MissingParameter", "VisibilityTimeout is missing.")
	}
	i := slices.IndexFunc(q.messages, func(m *queued) bool { return m.receipt != "" && m.receipt == entry.ReceiptHandle })
	until := time.Now().Add(time.Duration(*entry.VisibilityTimeout) * time.Second)
	switch {
	case i < 0:
		return refuse("ReceiptHandleIsInvalid", "The receipt handle has expired.")
	case !q.messages[i].VisibleAt.After(time.Now()):
		return refuse("MessageNotInflight", "The message is not in flight.")
	case until.Sub(q.messages[i].received) > 12*time.Hour:
		return refuse("InvalidParameterValue", "The total visibility timeout is beyond the limit of 43200 seconds.")
	}
	q.messages[i].VisibleAt = until
	q.wake()
	return nil
}
