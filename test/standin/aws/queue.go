package aws

import (
	"cmp"
	"slices"
	"time"
)

// QueueOptions are a queue's settings. The zero value has AWS's defaults.
type QueueOptions struct {
	// Visibility is the timeout of a receive that names none.
	Visibility time.Duration
	// MaxReceives gives the queue a dead-letter policy.
	MaxReceives int
	// LargestBatch makes receives return fewer messages than they could.
	LargestBatch int
}

// Queue is a standard queue.
type Queue struct {
	URL string

	cloud       *Cloud
	options     QueueOptions
	messages    []*queued
	dead        []string
	failEntries int
	// changed is closed when a message may have become visible.
	changed chan struct{}
}

// Message is a message that has not been deleted.
type Message struct {
	ID, Body string
	Sent     time.Time
	Receives int
	// VisibleAt is in the future while the message is in flight.
	VisibleAt time.Time
}

type queued struct {
	Message
	receipt  string
	received time.Time
}

// AddQueue makes a queue.
func (c *Cloud) AddQueue(name string, options QueueOptions) *Queue {
	options.Visibility = cmp.Or(options.Visibility, 30*time.Second)
	q := &Queue{URL: "http://127.0.0.1/" + Account + "/" + name, cloud: c, options: options, changed: make(chan struct{})}
	c.locked(func() { c.queues[name] = q })
	return q
}

// Send adds a message, and returns its id.
func (q *Queue) Send(body string) (id string) {
	q.cloud.locked(func() { id = q.send(body) })
	return id
}

// Messages returns what is in the queue, visible or not.
func (q *Queue) Messages() (messages []Message) {
	q.cloud.locked(func() {
		for _, m := range q.messages {
			messages = append(messages, m.Message)
		}
	})
	return messages
}

// Len counts the messages in the queue, visible or not.
func (q *Queue) Len() int { return len(q.Messages()) }

// Dead returns the bodies that the dead-letter policy has moved.
func (q *Queue) Dead() (bodies []string) {
	q.cloud.locked(func() { bodies = slices.Clone(q.dead) })
	return bodies
}

// Duplicate delivers each message in flight once more, which makes its earlier receipt stale.
// For a duplicate after deletion, send the body again.
func (q *Queue) Duplicate() {
	q.cloud.locked(func() {
		for _, m := range q.messages {
			m.VisibleAt = time.Now()
		}
		q.wake()
	})
}

// FailEntries makes the next n entries of batch calls fail, within calls that succeed.
func (q *Queue) FailEntries(n int) { q.cloud.locked(func() { q.failEntries = n }) }

func (q *Queue) send(body string) string {
	id := q.cloud.uuid()
	q.messages = append(q.messages, &queued{Message: Message{ID: id, Body: body, Sent: time.Now(), VisibleAt: time.Now()}})
	q.wake()
	return id
}

func (q *Queue) wake() {
	close(q.changed)
	q.changed = make(chan struct{})
}

// take hides and returns visible messages. It also says when to look again, which is no later than the limit.
func (q *Queue) take(most int, hide time.Duration, limit time.Time) (taken []queued, next time.Time) {
	now, next := time.Now(), limit
	q.messages = slices.DeleteFunc(q.messages, func(m *queued) bool {
		switch {
		case m.VisibleAt.After(now):
			if m.VisibleAt.Before(next) {
				next = m.VisibleAt
			}
		case q.options.MaxReceives > 0 && m.Receives >= q.options.MaxReceives:
			q.dead = append(q.dead, m.Body)
			return true
		case len(taken) < min(most, cmp.Or(q.options.LargestBatch, most)):
			m.Receives++
			m.receipt, m.received, m.VisibleAt = receiptPrefix+q.cloud.uuid(), now, now.Add(hide)
			taken = append(taken, *m)
		}
		return false
	})
	return taken, next
}
